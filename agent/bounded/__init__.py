"""Heavy work whose size an outsider chooses, run in short-lived processes with limits."""
