"""The product: chat platforms, storage and the command line around the agent."""

from agent.errors import Cure, reword_cures

# The agent knows none of our commands. They are named here, so that no entry point can forget to.
reword_cures(
    {
        Cure.CHECK_KEY: "Check the key, or run `threadkeep setup`.",
        Cure.CHECK_MODEL: "Check the model's name (/model) and `model.base_url`.",
        Cure.CHOOSE_MODEL: "Choose one with /model, or for every chat with `model.default`.",
        Cure.NAME_MODEL: "Set `model.default` to the model's name.",
        Cure.LOG_IN: "Run `threadkeep login`.",
        Cure.LOG_IN_AGAIN: "Run `threadkeep login` again.",
        Cure.INSTALL_LOCAL: (
            "Run `make run`, or `pip install '.[local]'` in a clone. "
            "To use a hosted model, run `threadkeep setup`."
        ),
        Cure.COMPACT: "Send /compress.",
        Cure.COMPACT_OR_RESTART: "Send /compress to shorten it or /new to start afresh.",
        Cure.LEAVE_BEHIND: (
            "If the next one is refused too, try /undo, /unpin, /new or another /model."
        ),
        Cure.SPLIT_TASK: "If the task is large, try it in smaller parts, or with a larger /model.",
    }
)
