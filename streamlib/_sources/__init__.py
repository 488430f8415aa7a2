"""Where rows come from, one kind of source to a file."""
