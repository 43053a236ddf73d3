#!/usr/bin/env bash
# One fanshot command as a Slurm job array. Each task does one shard, and all write to one folder on a shared disk.
#
#   sbatch examples/array.sbatch flare --model vllm:Qwen/Qwen2.5-7B-Instruct --out runs/flare
#
# The array must run from 0 with no gaps. To redo some tasks of 8, submit all 8 again: the finished ones load no model.
#SBATCH --array=0-7
#SBATCH --gpus=1
#SBATCH --cpus-per-task=4
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append

fanshot "$@" --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" &
run=$!

stop() {
    kill -TERM "$run"
    wait "$run"
    status=$?
}

# Slurm requeues a pre-empted task itself, but not one that reaches its time limit. USR1 comes two minutes before that.
trap 'stop; exit "$status"' TERM
trap 'stop; [ "$status" = 0 ] || scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"; exit "$status"' USR1

wait "$run"
