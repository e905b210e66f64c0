"""What every layer shares: errors, files, tables, the job and the messages."""
