"""A seeded model-based test of real processes, between the fakes.

    plan ──► run ──► chats ──► processes ──► assistant
                       │                         │
                       └──────► reference ◄──────┘
                           posts           requests

| File        | Holds                                                                    |
|-------------|--------------------------------------------------------------------------|
| `plan`      | the setup and the steps that a seed stands for                           |
| `commands`  | how each chat command is sent, and what it may answer                    |
| `reference` | what each chat is owed, and in which order                               |
| `assistant` | what the fake model says, and the checks on its requests and its calls   |
| `chats`     | the fake platforms, with errors for one chat at a time                   |
| `processes` | the gateway and its workers, which can be killed                         |
| `trap`      | ends a process right after it has written to a given table               |
| `run`       | takes the steps, and reports a failure                                   |

A seed fixes the steps, but not the timing of the processes, so a failure may take a few tries to
come back: `python -m tests.interleaving SEED [--rounds N] [--postgres]`.

Every text has a mark with the number of its step or call: `m7x` is a message, `c7x` is chatter in a
group, `r7x` is a reminder and `t7x` is a title.
"""
