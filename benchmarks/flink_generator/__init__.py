"""Random Flink SQL jobs whose true lineage is known, because it is built up along with the SQL.

Nothing here imports the product or reads a plan.
"""
