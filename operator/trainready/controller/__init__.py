"""The operator's I/O: it watches the API, calls the engine, and carries out what the engine decides."""
