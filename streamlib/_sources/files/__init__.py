"""What all sources of files share: their order, their shards, and scanning them for records."""
