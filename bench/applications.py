"""applications.py NAME fft|petsc: a solver's time on the slowest rank, with its result checked."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from statistics import median

# By name, so that checking this file's types needs none of them.
MPI, numpy = import_module("mpi4py.MPI"), import_module("numpy")
WORLD = MPI.COMM_WORLD


def timed(step: Callable[[], object], repeats: int) -> float:
    def once() -> float:
        WORLD.Barrier()
        start = MPI.Wtime()
        step()
        return float(WORLD.allreduce(MPI.Wtime() - start, MPI.MAX))

    once()
    return median(once() for _ in range(repeats))


def fft() -> tuple[float, bool]:
    """A 128^3 transform there and back, whose transposes are all-to-alls of subarray datatypes."""
    library = import_module("mpi4py_fft")
    plan = library.PFFT(
        WORLD, (128,) * 3, dtype=complex, grid=(-1,), planner_effort="FFTW_ESTIMATE"
    )
    values = library.newDistArray(plan, False)
    values[:] = numpy.random.default_rng(WORLD.rank).random(values.shape)
    back = numpy.empty_like(values)
    seconds = timed(lambda: plan.backward(plan.forward(values), back), 7)
    return seconds, numpy.allclose(back, values)


def petsc() -> tuple[float, bool]:
    """Conjugate gradients for Poisson's equation, with 16,384 unknowns a rank."""
    library, side = import_module("petsc4py.PETSc"), 128
    size = side * side * WORLD.size
    matrix = library.Mat().createAIJ((size, size), nnz=(5, 2))
    for row in range(*matrix.getOwnershipRange()):
        beside = [at for at in (row - 1, row + 1) if at // side == row // side]
        others = [at for at in (*beside, row - side, row + side) if 0 <= at < size]
        matrix.setValues(row, [row, *others], [4.0] + [-1.0] * len(others))
    matrix.assemble()
    solution, right = matrix.createVecs()
    solution.set(1.0)
    matrix.mult(solution, right)
    solver = library.KSP().create()
    solver.setOperators(matrix)
    solver.setType("cg")
    solver.getPC().setType("jacobi")
    solver.setTolerances(rtol=1e-10)
    seconds = timed(lambda: solver.solve(right, solution), 5)
    return seconds, numpy.allclose(solution.array, 1.0, atol=1e-4)


if __name__ == "__main__":
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[WORLD.rank % len(cores)]})
    seconds, is_right = {"fft": fft, "petsc": petsc}[sys.argv[2]]()
    if not WORLD.allreduce(is_right, MPI.LAND):
        sys.exit("FAIL the result is wrong")
    if WORLD.rank == 0:
        print(f"figure {sys.argv[1]} 0 {seconds * 1e3:.6g} ms")
