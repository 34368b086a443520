"""What the model sees: `context` measures and builds requests, `scheduler` says when to compact."""
