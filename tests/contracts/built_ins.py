import airflow_dataflow_provider as df
from airflow_dataflow_provider.engine import Component

_PUBLIC = [getattr(df, name) for name in df.__all__]
_BASES = {df.Source, df.Map, df.Stream, df.Destination}
BUILT_INS = {each for each in _PUBLIC if isinstance(each, type) and issubclass(each, Component)} - _BASES
