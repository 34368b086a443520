"""Settings: what they are (`schema`, `platforms`, `values`) and where they are kept (`home`).

`files` reads and writes config.yaml and .env, `loading` merges them with the environment,
`editing` changes one setting, and `problems` words what is wrong.
"""
