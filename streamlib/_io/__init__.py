"""Files as bytes: naming them, fetching them, unpacking them, and splitting text into lines."""
