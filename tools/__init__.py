"""Programs that run the extension on private servers: the demo, benchmark and chaos run."""
