import pytest


@pytest.fixture(autouse=True)
def on_postgres(isolated, postgres, monkeypatch):
    monkeypatch.setenv("THREADKEEP_DATABASE_URL", postgres.new_database())
