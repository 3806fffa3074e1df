! Runs the cases that solvers.py has written to the files `cases` and `before`.
program solver
   use, intrinsic :: iso_c_binding
   use, intrinsic :: iso_fortran_env
   use longship
   implicit none
   type(longship_ship) :: ship
   type(longship_binding) :: binding
   integer(int8), allocatable, target :: block(:)
   integer :: cases, before, after, total, each, status, submits
   character(2000) :: message
   ! The array that was read last.
   character(16) :: name
   type(c_ptr) :: start
   integer :: dtype, rank, cell_rank, extent(4), lo(4), hi(4), by(4), cell_dims(2)
   ! Those that are not fields.
   logical, pointer :: mask1(:), mask2(:, :)
   integer(int32), pointer :: list(:)
   integer(int8), pointer :: cells1(:), cells2(:, :)

   open (newunit=cases, file='cases', action='read')
   open (newunit=before, file='before', access='stream', action='read')
   open (newunit=after, file='after', access='stream', action='write')
   call ship%attach(0, 1, status=status, message=message)
   if (status /= 0) then
      write (error_unit, '(a)') trim(message)
      stop status
   end if
   read (cases, *) total
   do each = 1, total
      call solve()
   end do
   call ship%detach()
contains
   subroutine solve()
      character(256) :: programme, file
      type(longship_field) :: fields(12)
      integer :: bytes, arrays, count, i, step, bound, version

      read (cases, *) programme, bytes, arrays, submits
      read (cases, '(a)') file
      allocate (block(bytes))
      nullify (mask1, mask2, list, cells1, cells2)
      count = 0
      do i = 1, arrays
         call read_array()
         if (any(name == ['mask  ', 'list  ', 'status'])) then
            call point()
            cycle
         end if
         count = count + 1
         if (dtype == 8) fields(count) = of_real64()
         if (dtype == 4) fields(count) = of_real32()
         if (dtype == 256 + 4) fields(count) = of_int32()
         if (dtype == 256 + 2) fields(count) = of_int16()
      end do
      call binding%bind(ship, trim(programme), fields(:count), status=bound, message=message)
      do step = 0, 1
         if (step == 1) then
            status = 0
            if (file /= '-') call ship%update(trim(programme), trim(file), status, message)
            call report()
         end if
         read (before) block
         status = bound
         if (status == 0) then
            if (associated(cells1)) then
               call send(step, cells1)
            else if (associated(cells2)) then
               call send(step, cells2)
            else
               call send(step)
            end if
         end if
         if (submits == 1) then
            read (before) block
            if (status == 0) call binding%wait(status, message)
         end if
         call report()
         write (after) block
         if (submits == 0) read (before) block
      end do
      call ship%version(trim(programme), version)
      print '(i0, a)', version, ' |'
      call binding%unbind()
      deallocate (block)
   end subroutine

   subroutine send(step, cells)
      integer, intent(in) :: step
      integer(int8), intent(in), optional, pointer :: cells(..)

      if (submits == 1) then
         if (associated(mask1)) then
            call binding%submit(mask1, 0d0, step, status, message, cells)
         else if (associated(mask2)) then
            call binding%submit(mask2, 0d0, step, status, message, cells)
         else if (associated(list)) then
            call binding%submit(list, 0d0, step, status, message, cells)
         else
            call binding%submit(0d0, step, status, message, cells)
         end if
      else if (associated(mask1)) then
         call binding%exchange(mask1, 0d0, step, status, message, cells)
      else if (associated(mask2)) then
         call binding%exchange(mask2, 0d0, step, status, message, cells)
      else if (associated(list)) then
         call binding%exchange(list, 0d0, step, status, message, cells)
      else
         call binding%exchange(0d0, step, status, message, cells)
      end if
   end subroutine

   subroutine report()
      if (status == 0) message = ''
      print '(i0, 1x, 2a)', status, trim(message), '|'
   end subroutine

   subroutine read_array()
      integer :: offset, only_for_c, counts(4), i

      read (cases, *) name, dtype, offset, only_for_c, rank, cell_rank, &
         (extent(i), lo(i), counts(i), by(i), only_for_c, i=1, rank), cell_dims(:cell_rank)
      start = c_loc(block(offset + 1))
      lo(:rank) = lo(:rank) + 1
      hi(:rank) = lo(:rank) + (counts(:rank) - 1)*by(:rank)
      cell_dims(:cell_rank) = cell_dims(:cell_rank) + 1
   end subroutine

   subroutine point()
      if (name == 'list') then
         call c_f_pointer(start, list, extent(:1))
         list => list(lo(1):hi(1):by(1))
      else if (name == 'mask' .and. rank == 1) then
         call c_f_pointer(start, mask1, extent(:1))
         mask1 => mask1(lo(1):hi(1):by(1))
      else if (name == 'mask') then
         call c_f_pointer(start, mask2, extent(:2))
         mask2 => mask2(lo(1):hi(1):by(1), lo(2):hi(2):by(2))
      else if (rank == 1) then
         call c_f_pointer(start, cells1, extent(:1))
         cells1 => cells1(lo(1):hi(1):by(1))
      else
         call c_f_pointer(start, cells2, extent(:2))
         cells2 => cells2(lo(1):hi(1):by(1), lo(2):hi(2):by(2))
      end if
   end subroutine

   type(longship_field) function of_real64() result(field)
      real(real64), pointer :: p0, p1(:), p2(:, :), p3(:, :, :), p4(:, :, :, :)
      include 'section.inc'
   end function

   type(longship_field) function of_real32() result(field)
      real(real32), pointer :: p0, p1(:), p2(:, :), p3(:, :, :), p4(:, :, :, :)
      include 'section.inc'
   end function

   type(longship_field) function of_int32() result(field)
      integer(int32), pointer :: p0, p1(:), p2(:, :), p3(:, :, :), p4(:, :, :, :)
      include 'section.inc'
   end function

   type(longship_field) function of_int16() result(field)
      integer(int16), pointer :: p0, p1(:), p2(:, :), p3(:, :, :), p4(:, :, :, :)
      include 'section.inc'
   end function
end program
