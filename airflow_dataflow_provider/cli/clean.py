"""`airflow dataflow clean`."""

from __future__ import annotations

import contextlib
import sys
from argparse import Namespace
from collections.abc import Iterator

from airflow.utils.cli import action_cli
from airflow.utils.providers_configuration_loader import providers_configuration_loaded

from airflow_dataflow_provider.cli import hand_offs, ledgers
from airflow_dataflow_provider.orchestration import airflow_internals
from airflow_dataflow_provider.ui.masking import masked


@action_cli
@providers_configuration_loaded
def clean(args: Namespace) -> None:
    """One store's failure does not stop the others, but it makes the exit status 1."""
    airflow_internals.use_metadata_database()
    verb = "Would remove" if args.dry_run else "Removed"
    removed, failures = 0, []

    @contextlib.contextmanager
    def attempt(what: object) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            failures.append(what)
            print(masked(f"Could not clean {what}: {type(error).__name__}: {error}"), file=sys.stderr)

    for path, conn_id in [(path, None) for path in args.staging] if args.staging else hand_offs.known_stagings():
        with attempt(path):
            print(masked(f"Looking for hand-offs in {path}"))
            for found in hand_offs.run_folders(path, conn_id):
                with attempt(found.folder):
                    if owner := found.remove_if_expired(args.limit, dry_run=args.dry_run):
                        removed += 1
                        print(f"{verb} the hand-offs of {owner.dag_id}, run {owner.run_id}: {found.folder}")
    print(f"{verb} {removed} folder{'' if removed == 1 else 's'} of hand-offs.")
    for conn_id in args.conn_id or ():
        with attempt(f"the ledgers of {conn_id}"):
            for ledger in ledgers.ledgers(conn_id):
                with attempt(ledger.table.name):
                    count = ledgers.remove_expired(ledger, args.limit, dry_run=args.dry_run)
                    print(f"{verb} the entries of {count} load{'' if count == 1 else 's'} from {ledger.table.name}.")
    if not args.conn_id:
        print("To clean the ledgers of a database too, give --conn-id.")
    if failures:
        raise SystemExit(1)
