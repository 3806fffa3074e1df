! A row of isothermal reactors, whose reaction rates come from a programme.
!
!     python jobs/08_reactors.py
!     gfortran -O2 "$(longship config --fortran-source)" jobs/08_reactors.f90 -o reactors \
!         $(longship config --libs)
!     longship run -n 1 --programme kinetics.h5 -- ./reactors 500 mixtures.txt
!
! The arguments are the last step and a file. The solver goes on from that file if it exists, and
! writes it at the last step or at a stop request: the step's number, then a line for each reactor.
program reactors
   use, intrinsic :: iso_fortran_env, only: output_unit, real64
   use longship
   implicit none

   integer, parameter :: n = 100
   real(real64), parameter :: dt = 1e-4_real64, frozen_below = 600
   real(real64), target :: T(n), Y(3, n), rate(3, n)
   type(longship_ship) :: ship
   type(longship_binding) :: kinetics
   character(4096) :: word, path
   integer :: i, step, last, unit, error
   logical :: resumed, stopping

   ! With MPI, these are the rank and the size of the solver's communicator. No call here asks for
   ! `status`, so any failure ends the run with its message.
   call ship%attach(rank=0, ranks=1)

   call get_command_argument(1, word)
   call get_command_argument(2, path)
   read (word, *, iostat=error) last
   if (error /= 0 .or. path == '') then
      call ship%fail('usage: reactors LAST_STEP FILE')
      stop 2
   end if

   T = [(300 + 15*i, i=1, n)]
   Y = spread([1, 0, 0], dim=2, ncopies=n)
   rate = 0
   step = 0
   inquire (file=path, exist=resumed)
   if (resumed) then
      open (newunit=unit, file=path, action='read')
      read (unit, *) step, Y
      close (unit)
   end if

   call kinetics%bind(ship, 'kinetics', [longship_field('T', T), &
                                         longship_field('Y', Y, cell_dim=2), &
                                         longship_field('rate', rate, cell_dim=2)])

   print '(a, i0)', 'from step ', step
   flush (output_unit)
   stopping = .false.
   do while (step < last .and. .not. stopping)
      call kinetics%exchange(active=T >= frozen_below, time=step*dt, time_index=step)
      Y = Y + dt*rate
      step = step + 1
      call ship%stop_requested(stopping)
   end do

   open (newunit=unit, file=path, action='write', status='replace')
   write (unit, '(i0, /, (3es25.16e3))') step, Y
   close (unit)
   print '(a, i0, a, i0)', 'B peaks at ', nint(T(maxloc(Y(2, :), dim=1))), ' K, at step ', step
   call ship%detach()
end program
