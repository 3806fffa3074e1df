! Prints what test_blocks_and_graphs.py compares with NumPy.
program neighbours_solver
   use, intrinsic :: ieee_arithmetic
   use longship
   implicit none
   integer, parameter :: nx = 3, ny = 5
   type(longship_ship) :: ship
   type(longship_binding) :: binding
   real(8), target :: q(0:nx + 1, 0:ny + 1, 2), x(4) = [1, 10, 100, 1000], jump(3)
   real(4), target :: r(0:nx + 1, 0:ny + 1) = 0
   integer, target :: edges(2, 3) = reshape([0, 1, 3, 1, 2, 0], [2, 3])
   integer(1), target :: sources(0:nx + 1, 0:ny + 1) = 9
   logical :: active(0:nx + 1, 0:ny + 1) = .true.
   character(400) :: message
   integer :: i, j, c, status

   call ship%attach(0, 1)
   print '(a, 2(i0, 1x), 3a)', 'traits ', ship%halo('stencil'), ship%halo('graph'), &
      ship%length_name('graph', 'jump'), ' ', ship%length_name('graph', 'x')

   do concurrent(i=0:nx + 1, j=0:ny + 1, c=1:2)
      q(i, j, c) = mod(i*i + 3*j*j + 5*(c - 1) + i*j, 11)
   end do
   call binding%bind(ship, 'stencil', [longship_field('q', q, cell_dims=[1, 2]), &
                                       longship_field('r', r)])
   call binding%exchange()
   print '(a, *(1x, f0.1))', 'r', transpose(r)
   active(1, 4) = .false.
   call binding%exchange(active=active, cell_status=sources)
   print '(a, *(1x, i0))', 'sources', transpose(sources)
   q(0, 6, 2) = ieee_value(1d0, ieee_quiet_nan)
   call binding%exchange(status=status, message=message)
   print '(2a)', 'ghost ', trim(message)

   call binding%bind(ship, 'graph', [longship_field('x', x), longship_field('jump', jump), &
                                     longship_field('edges', edges, cell_dim=2)])
   call binding%exchange()
   print '(a, *(1x, i0))', 'jump', nint(jump)
   call ship%detach()
end program
