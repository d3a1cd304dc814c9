! Passes an array round a ring and reduces it, through MPI's Fortran 2008 bindings.
program ring
  use mpi_f08
  implicit none
  integer, parameter :: n = 300000
  integer :: rank, ranks, left, i, total
  double precision, allocatable :: own(:), received(:)

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  left = modulo(rank - 1, ranks)
  allocate (own(n), received(n))
  do i = 1, n
    own(i) = i + rank
  end do

  call MPI_Sendrecv(own, n, MPI_DOUBLE_PRECISION, modulo(rank + 1, ranks), 0, &
                    received, n, MPI_DOUBLE_PRECISION, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
  if (any(received /= own - rank + left)) error stop 'the ring differs'
  call MPI_Allreduce(own, received, n, MPI_DOUBLE_PRECISION, MPI_MAX, MPI_COMM_WORLD)
  if (any(received /= own - rank + ranks - 1)) error stop 'the reduction differs'
  call MPI_Allreduce(1, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)

  call MPI_Finalize()
  if (rank == 0) print '(i0, a)', total, ' ranks agree'
end program
