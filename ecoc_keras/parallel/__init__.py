"""Where tasks run: in this process, in local processes or on a Dask cluster.

`tasks` has the `Task` and the one loop that runs tasks, which training and measuring both use. `executors` chooses
among this process, `local` and `cluster`. `deadline` lets an experiment stop after a given time.
"""
