"""The admission webhooks. They keep no state that a standby lacks, so every replica serves them."""
