from airflow_dataflow_provider import StageInput, StageOutput
from tests.contracts.built_ins import BUILT_INS
from tests.contracts.random_graphs import check_graphs


def test_random_graphs_give_the_models_answer_or_are_refused(sqlite):
    endings, kinds = check_graphs(range(220), sqlite)
    assert endings.keys() == {"finished", "spilled", "refused", "ComponentFailed", "FlowCancelled"}
    assert BUILT_INS - kinds == {StageInput, StageOutput}  # These two run only as stages of a sequence.
