! Uses every part of the module, and prints what it sees as `label values...` for test_fortran.py.
program solver
   use, intrinsic :: iso_fortran_env, only: int8, int64, real32, real64
   use, intrinsic :: ieee_arithmetic, only: ieee_quiet_nan, ieee_value
   use longship
   implicit none

   type :: cell
      real(real32) :: padding = -1
      real(real64) :: s
      real(real32) :: t
      logical :: wet = .true.
      integer(int8) :: came_from = 0
   end type

   type(longship_ship) :: ship
   type(longship_binding) :: mix
   character(20) :: padded = 'mix', mode
   character(1000) :: message = ''
   integer :: status

   call get_command_argument(1, mode)
   call ship%attach(0, 1)
   if (mode == 'unchecked') then
      call mix%bind(ship, 'mix', [longship_field ::])
      print '(a)', 'went on'
   end if
   call declarations()
   call layouts()
   call sections()
   call components()
   call active_cells()
   call empty()
   call in_a_loop()
   call mistakes()
   call mistaken_arrays()
   print '(a, 4(1x, i0))', 'constants', longship_cell_skipped, longship_cell_model, &
      longship_cell_bypass, longship_cell_fallback
   call ship%record_transport(padded, 'y  ', longship_transport_step(cells=7, iterations=11, &
                              bounded_cells=3, solve_seconds=0.25_real64))
   call ship%detach()
   call mix%exchange(status=status, message=message)
   call said('detached')
   call mix%unbind()
   call ship%detach()

contains

   subroutine show(label, values)
      character(*), intent(in) :: label
      real(real64), intent(in) :: values(:)

      print '(a, *(1x, es24.16e3))', label, values
   end subroutine

   subroutine said(label)
      character(*), intent(in) :: label

      print '(a, 1x, i0, 1x, a)', label, status, trim(message)
      message = ''
   end subroutine

   ! 1, 2, 3, ... in the order of memory.
   function counted(rows, columns)
      integer, intent(in) :: rows, columns
      real(real64) :: counted(rows, columns)
      integer :: i

      counted = reshape([(i, i=1, rows*columns)], [rows, columns])
   end function

   subroutine declarations()
      type(longship_declaration), allocatable :: fields(:)
      logical :: stopping
      integer :: i

      call ship%describe(padded, fields)
      print '(a, *(1x, a, 1x, i0, 1x, l1))', 'declared', &
         (fields(i)%name, fields(i)%width, fields(i)%is_output, i=1, size(fields))
      print '(*(a))', 'programmes ', ship%programme_name(0), '|', ship%programme_name(1), '|', &
         ship%programme_name(2)
      print '(a, 2l1)', 'traits ', ship%keeps_samples(padded), ship%is_uniform(padded, 's')
      call ship%stop_requested(stopping)
      print '(a, l1)', 'stopping ', stopping
   end subroutine

   subroutine layouts()
      real(real64), target :: x(5, 3), s(5), y(2, 5), square(3, 3)
      real(real32), target :: x32(3, 5), s32(5), y32(5, 2)

      x = counted(5, 3)
      s = [1, 2, 3, 4, 5]
      call mix%bind(ship, padded, [longship_field('y    ', y, cell_dim=2), longship_field('s', s), &
                                   longship_field('x', x, cell_dim=1)])
      call mix%exchange()
      call show('real64', [y])

      x32 = real(counted(3, 5), real32)
      s32 = [1, 2, 3, 4, 5]
      call mix%bind(ship, 'mix', [longship_field('x', x32, 2), longship_field('s', s32), &
                                  longship_field('y', y32, 1)])
      call mix%exchange()
      call show('real32', real([y32], real64))

      square = counted(3, 3)
      call mix%bind(ship, 'mix', [longship_field('x', square, 1), longship_field('s', s32(:3)), &
                                  longship_field('y', y(:, :3), 2)])
      call mix%exchange()
      call show('square_rows', [y(:, :3)])
      call mix%bind(ship, 'mix', [longship_field('x', square, 2), longship_field('s', s(:3)), &
                                  longship_field('y', y(:, :3), 2)])
      call mix%exchange()
      call show('square_columns', [y(:, :3)])

      call mix%bind(ship, 'mix', [longship_field('x', x(4:4, :), 1), longship_field('s', s(2:2)), &
                                  longship_field('y', y(:, 1:1), 2)])
      call mix%exchange()
      call show('one_cell', y(:, 1))
   end subroutine

   ! Inputs and outputs are interleaved in one array, whose bounds do not start at 1.
   subroutine sections()
      real(real64), allocatable, target :: q(:, :)
      real(real32), allocatable, target :: p(:, :)

      allocate (q(-1:6, 0:10), p(-1:6, 0:10))
      q(:, :) = counted(8, 11)
      p(:, :) = real(q, real32)
      call mix%bind(ship, 'mix', [longship_field('x', q(5:1:-2, 10:1:-3), 2), &
                                  longship_field('s', q(-1, 8:2:-2)), &
                                  longship_field('y', q(6:2:-4, 0:9:3), 2)])
      call mix%exchange()
      call show('sections64', [q])
      call bind_dummies(p(6:0:-2, 9:1:-4), p(2:-1:-1, 0), p(-1:5:2, 10:3:-7))
      call mix%exchange()
      call show('sections32', real([p], real64))
   end subroutine

   subroutine bind_dummies(x, s, y)
      real(real32), intent(in), target :: x(:, :), s(:)
      real(real32), intent(inout), target :: y(:, :)

      call mix%bind(ship, 'mix', [longship_field('x', x, 1), longship_field('s', s), &
                                  longship_field('y', y, 1)])
   end subroutine

   subroutine components()
      type(cell), target :: cells(4), grid(3, 4)
      real(real64), target :: x(4, 3), y(4, 2)

      x = counted(4, 3)
      cells%s = [5, 6, 7, 8]
      call mix%bind(ship, 'mix', [longship_field('x', x, 1), longship_field('s', cells%s), &
                                  longship_field('y', y, 1)])
      cells(2)%s = 60
      call mix%exchange()
      call show('components', [y])

      grid%s = counted(3, 4)
      grid%t = -1
      call mix%bind(ship, 'mix', [longship_field('x', grid%s, 2), longship_field('s', cells%s), &
                                  longship_field('y', grid(3:1:-2, :)%t, 2)])
      call mix%exchange()
      call show('component_tables', real([grid%t], real64))
   end subroutine

   subroutine active_cells()
      real(real64), target :: x(6, 3), s(6), y(6, 2)
      logical :: every_other(12)
      integer :: i

      x = counted(6, 3)
      s = [1, 2, 3, 4, 5, 6]
      every_other = [(i <= 4, i=1, 12)]
      call mix%bind(ship, 'mix', [longship_field('x', x, 1), longship_field('s', s), &
                                  longship_field('y', y, 1)])
      y = -1
      call mix%exchange(s > 4, time=0.5_real64, time_index=3)
      call show('mask', [y])
      y = -1
      call mix%exchange([6, 1])
      call show('int32', [y])
      y = -1
      call mix%exchange([2_int64, 3_int64])
      call show('int64', [y])
      y = -1
      call mix%exchange(pack([(i, i=1, 6)], s > 9))
      call mix%exchange([integer ::])
      call mix%exchange(s > 9)
      call mix%submit()
      call mix%cancel()
      call show('none', [y])

      call mix%submit(every_other(12:1:-2))
      call show('before_wait', [y])
      call mix%wait()
      call mix%submit([1])
      call mix%wait()
      call mix%submit([3_int64])
      call mix%wait()
      call show('submitted', [y])
      call mix%submit()
      x = 0
      call mix%wait()
      call show('read_at_submit', [y])
   end subroutine

   subroutine empty()
      real(real64), allocatable, target :: x(:, :), s(:)
      real(real32), target :: y(2, 4)

      allocate (x(0, 3), s(0))
      call mix%bind(ship, 'mix', [longship_field('x', x, 1), longship_field('s', s), &
                                  longship_field('y', y(:, 3:2), 2)])
      call mix%exchange(s > 0)
      call mix%exchange(status=status, message=message)
      call said('empty')
   end subroutine

   ! An optimiser that lost sight of these small arrays would keep them in registers.
   subroutine in_a_loop()
      real(real64), target :: x(3, 1), s(1), y(2, 1)
      type(longship_binding) :: local
      integer :: step

      x = 1
      s = 0
      y = 0
      call local%bind(ship, 'mix', [longship_field('x', x, 2), longship_field('s', s), &
                                    longship_field('y', y, 2)])
      do step = 1, 3
         s(1) = y(1, 1) + 1
         y(1, 1) = 0
         call local%exchange()
      end do
      call show('loop', [y(1, 1), y(2, 1)])
      call local%unbind()
   end subroutine

   subroutine mistakes()
      real(real64), target :: x(5, 3), s(5), y(5, 2)
      real(real64), allocatable, target :: missing(:)
      type(longship_declaration), allocatable :: declared(:)
      type(longship_field) :: fields(4)

      x = 1
      s = 1
      y = -1
      fields(1) = longship_field('ignored', missing)
      fields(2) = longship_field('y', y, 1)
      fields(3) = longship_field('s', missing)
      fields(4) = longship_field('x', x, 1)
      call mix%bind(ship, 'mix', fields, status, message)
      call said('unallocated')
      call mix%exchange([1], status=status, message=message)
      call said('unbound')
      fields(3) = longship_field('s', s)
      fields(4) = longship_field('x', x, 3)
      call mix%bind(ship, 'mix', fields, status, message)
      call said('no_such_dim')
      fields(4) = longship_field('x', x, 2)
      call mix%bind(ship, 'mix', fields, status, message)
      call said('wrong_dim')
      call mix%bind(ship, 'max', fields, status, message)
      call said('no_such_programme')
      call ship%describe('max', declared, status, message)
      call said('not_described')

      fields(4) = longship_field('x', x, 1)
      call mix%bind(ship, 'mix', fields)
      call mix%exchange([1, 0], status=status, message=message)
      call said('index_0')
      call mix%submit([6], status=status, message=message)
      call said('index_6')
      call mix%exchange([.true.], status=status, message=message)
      call said('short_mask')
      call mix%submit()
      call ship%topology_changed()
      call mix%wait(status, message)
      call said('stale')
      s(2) = 1e9_real64
      call mix%exchange(time=0.125_real64, time_index=77, status=status, message=message)
      call said('out_of_bounds')
      call show('unchanged', [y])
   end subroutine

   subroutine try(label, x, s, y)
      character(*), intent(in) :: label
      type(longship_field), intent(in), target :: x, s, y

      call mix%bind(ship, 'mix', [x, s, y], status, message)
      call said(label)
   end subroutine

   subroutine mistaken_arrays()
      real(real64), target :: x(5, 3), s(5), y(5, 2), deep(1, 1, 1, 1, 1, 1, 5, 3)
      real(real64), target :: grid_x(3, -2:0, 3:4), grid_s(-2:0, 3:4), grid_y(-2:0, 3:4, 2)
      real(real64), pointer :: nowhere(:, :)
      integer, target :: whole(5, 2)
      integer(int8) :: came_from(4)
      type(cell), target :: cells(5)
      type(longship_field) :: good_x, good_s, good_y

      x = 1
      s = 1
      nowhere => null()
      good_x = longship_field('x', x, 1)
      good_s = longship_field('s', s)
      good_y = longship_field('y', y, 1)
      call try('dim_0', longship_field('x', x, cell_dims=[0]), good_s, good_y)
      call try('no_dim', longship_field('x', x), good_s, good_y)
      call try('repeated_dim', longship_field('x', x, cell_dims=[1, 1]), good_s, good_y)
      call try('both_dims', longship_field('x', x, 1, [1]), good_s, good_y)
      call try('null_pointer', longship_field('x', nowhere, 1), good_s, good_y)
      call try('rank_8', longship_field('x', deep, 7), good_s, good_y)
      call try('integer_output', good_x, good_s, longship_field('y', whole, 1))
      call try('logical_component', good_x, longship_field('s', cells%wet), good_y)

      call mix%bind(ship, 'mix', [good_x, good_s, good_y])
      call mix%exchange(x > 0, status=status, message=message)
      call said('wide_mask')
      call mix%exchange(cell_status=came_from, status=status, message=message)
      call said('short_status')
      call mix%submit(cell_status=cells%came_from, status=status, message=message)
      call said('status_component')
      call mix%cancel()

      grid_x = 1
      grid_s = 1
      grid_s(-1, 4) = ieee_value(s(1), ieee_quiet_nan)
      call mix%bind(ship, 'mix', [longship_field('x', grid_x, [2, 3]), longship_field('s', grid_s), &
                                  longship_field('y', grid_y, cell_dims=[1, 2])])
      call mix%exchange(status=status, message=message)
      call said('not_finite')
   end subroutine

end program
