"""The copy and video engines: traced work, and the evidence that bounds what no trace shows."""
