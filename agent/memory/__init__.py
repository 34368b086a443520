"""What outlasts a compaction: pinned rules, facts, and recall of the originals."""
