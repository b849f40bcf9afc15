"""The chaos run: clients record every value they receive while their server is abused."""
