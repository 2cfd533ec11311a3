"""Workers on a Ray cluster: driver (`cluster`) -> `gateway` process -> `node_agent` actors."""
