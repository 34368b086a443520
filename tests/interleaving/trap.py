"""Ends a process between two of its writes, where a kill from outside would seldom fall."""

import os

from sqlalchemy import Engine, event

from gateway.store.db.database import Database

EXIT_CODE = 77


class Trap:
    """It is shared by the processes. The next to commit a change to the table ends at once."""

    def __init__(self, context):
        self._table = context.RawArray("c", 32)

    def set(self, table):
        self._table.value = table.encode()

    def clear(self):
        self.set("")

    def install(self):
        """Watch the writes of this process."""
        event.listen(Engine, "after_execute", _note_change)
        write = Database.write

        async def write_or_end(database, transaction):
            changed = set()

            def watched(sql):
                sql.info["changed"] = changed
                try:
                    return transaction(sql)
                finally:
                    del sql.info["changed"]

            result = await write(database, watched)
            if self._table.value.decode() in changed:
                self.clear()
                os._exit(EXIT_CODE)
            return result

        Database.write = write_or_end


def _note_change(sql, statement, multiparams, params, options, result):
    is_change = getattr(statement, "is_dml", False) and (statement.is_insert or result.rowcount)
    if is_change and "changed" in sql.info:
        sql.info["changed"].add(statement.table.name)
