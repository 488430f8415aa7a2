"""Arrow tables, Arrow IPC files and Hugging Face datasets."""
