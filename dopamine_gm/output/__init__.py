"""What every command writes with: files, tables, figures and the console."""
