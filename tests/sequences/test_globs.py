import polars as pl
import pytest

from airflow_dataflow_provider import CsvDestination, CsvSource, Dataflow, StageInput, StageOutput
from tests.sequences.running import Run, creating, sequence_in


@pytest.mark.parametrize("partitions", [None, 2])
def test_a_glob_takes_in_what_earlier_stages_write_but_not_later_ones(tmp_path, partitions):
    with sequence_in(tmp_path / "staging") as sequence:
        sequence.add_stage("make", creating({"id": [1, 2]}))
        sequence.add_stage("land", Dataflow(StageInput() >> CsvDestination(tmp_path / "a.csv")))
        sequence.add_stage("read", Dataflow(CsvSource(tmp_path / "*.csv") >> StageOutput()), partitions=partitions)
        sequence.add_stage("save", Dataflow(StageInput() >> CsvDestination(tmp_path / "all.csv")))
        sequence.add_stage("copy", Dataflow(StageInput("read") >> CsvDestination(tmp_path / "{{ ti.dag_id }}.csv")))
    (tmp_path / "dag.csv").write_text("id\n9\n")
    for run_id in "abc":
        run = Run(sequence, run_id)
        for stage in "make", "land", "read", "save":
            run.stage(stage)
        assert sorted(pl.read_csv(tmp_path / "all.csv")["id"]) == [1, 2]
