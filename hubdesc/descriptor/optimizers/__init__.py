"""The schema of stored optimizers, schedules and `state=` entries. Needs no Paddle."""
