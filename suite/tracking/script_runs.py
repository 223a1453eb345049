"""Ends the MLflow runs that a borrowed script has left open.

It is a program for the script's own Python, and so imports nothing of ours. Its input is a JSON list: the script's
working folder, its tracking URI, and the ids of its runs.
"""

import json
import os
import sys

import mlflow


def end_runs(folder: str, uri: str, run_ids: list[str]) -> None:
    os.chdir(folder)  # the URI may be a relative path
    client = mlflow.MlflowClient(uri)
    for run_id in run_ids:
        try:
            is_open = client.get_run(run_id).info.status == "RUNNING"
        except mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":  # it is gone if its database was put back
                raise
        else:
            if is_open:
                client.set_terminated(run_id, "KILLED")


if __name__ == "__main__":
    end_runs(*json.load(sys.stdin))
