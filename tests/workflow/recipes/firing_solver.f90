! A solver that tells its recipe of events, with no ship.
program firing_solver
   use, intrinsic :: iso_fortran_env, only: real64
   use longship
   implicit none
   character(8), parameter :: names(2) = ['step', 'peak']
   character(200) :: message
   integer :: first, second, status

   call longship_fire('warm', names, [7.0_real64, 1.5e-300_real64], id='a ', answer=first)
   call longship_fire('warm', names, [8.0_real64, 0.0_real64], id='a', answer=second)
   call longship_fire('over')
   call longship_fire('warm', names, [1.0_real64], status=status, message=message)
   print '(3l1, 1x, a)', first == longship_accepted, second == longship_already_received, &
      status == longship_field_error, trim(message)
end program
