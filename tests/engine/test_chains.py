import weakref

from airflow_dataflow_provider import Dataflow, Map, MemorySource, VoidDestination


def test_a_chain_of_maps_does_not_keep_a_batch_alive_for_each():
    seen, alive = [], []

    class Watch(Map):
        def transform(self, batch):
            seen.append(weakref.ref(batch))
            alive.append(sum(each() is not None for each in seen))
            return batch.reverse()

    last = MemorySource({"id": [1, 2]})
    for _ in range(30):
        last = last >> Watch()
    Dataflow(last >> VoidDestination()).run()

    assert len(alive) == 30
    assert max(alive) <= 3
