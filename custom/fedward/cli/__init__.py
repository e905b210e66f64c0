"""Arguments in, text out. Commands import what they need late, so that --help stays instant."""
