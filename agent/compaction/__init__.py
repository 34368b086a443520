"""The compaction algorithm. `agent.context_compressor` runs its parts in this order:

1. `prune` shortens old tool calls and results.
2. `boundaries` splits the history into head, middle and tail.
3. `summary` has a model summarise the middle. `digest` stands in when that fails.
4. `assemble` joins head, summary and tail, adding the `extracts` in lean mode.

Last, `fit` clips whatever is still too large. `budget` and `job` are the input to all of them.
"""
