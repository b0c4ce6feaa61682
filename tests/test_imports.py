"""No modules import each other in a circle, not even inside a function."""

from graphlib import TopologicalSorter

import grimp


def test_there_is_no_circle():
    graph = grimp.build_graph("metadata_assets", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules)
