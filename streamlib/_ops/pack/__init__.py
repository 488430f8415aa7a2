"""pack: rows of one length, made of documents of any length."""
