"""All that touches NVFlare."""
