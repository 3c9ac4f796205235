"""A source can ask where its columns arrive."""

import polars as pl

import airflow_dataflow_provider as df


class Asking(df.Source):
    def read(self, context):
        rows = pl.DataFrame({name: [1] for name in ("id", "zip", "qty", "price", "secret")})
        traces = {name: context.trace(name) for name in rows.columns}
        self.arrivals = {name: {(str(end), new) for end, new in each.destinations} for name, each in traces.items()}
        self.read_columns = {name for name, each in traces.items() if each.is_read}
        yield rows


def test_a_column_is_followed_through_renames_and_not_through_changes():
    source = Asking()
    valid = source >> df.Rename({"zip": "code"}) >> df.Validate({"some": pl.col("qty") > 0})
    valid.errors >> df.VoidDestination()
    (
        valid
        >> df.DerivedColumn({"price": pl.lit(0)})
        >> df.Select(["code", "qty", "price"])
        >> df.VoidDestination(name="a")
    )
    source >> df.Select(["id", "zip"]) >> df.VoidDestination(name="b")
    df.Dataflow(source).run()
    assert source.arrivals == {
        "id": {("b", "id")},
        "zip": {("a", "code"), ("b", "zip")},
        "qty": {("a", "qty")},
        "price": set(),
        "secret": set(),
    }
    assert source.read_columns == {"qty"}


def test_a_function_may_read_and_change_any_column():
    source = Asking()
    df.Dataflow(source >> df.BatchTransformation(lambda rows: rows) >> df.VoidDestination()).run()
    assert not any(source.arrivals.values())
    assert source.read_columns == set(source.arrivals)


def test_a_union_depends_on_the_types_of_its_columns():
    source = Asking()
    df.Dataflow([source >> df.Select("id"), df.MemorySource({"id": [2]})] >> df.VoidDestination(name="both")).run()
    assert (source.arrivals["id"], source.read_columns) == ({("both", "id")}, {"id"})
