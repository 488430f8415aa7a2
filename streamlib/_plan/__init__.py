"""From a graph to a plan, which says where each operator runs. Nothing here starts a process."""
