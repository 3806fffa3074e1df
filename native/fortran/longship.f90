! Calls a learned model from a solver in Fortran. Compile this file with the solver's own compiler,
! and link with `longship config --libs`. longship.h says what each call means.
!
! A call that can fail ends with optional `status` and `message`, which work like `stat` and
! `errmsg`: without `status`, a failure ends the run on every rank, and stops the program.
!
! Nothing on the way from a field to C is intent(in) without also being a target or a pointer.
! Otherwise a compiler may assume that the address goes no further, and keep an output's old value.
module longship
   use, intrinsic :: iso_c_binding
   use, intrinsic :: iso_fortran_env, only: compiler_version, error_unit, int8, int32, int64, real64
   implicit none
   private

   public :: longship_ship, longship_binding, longship_field
   public :: longship_declaration, longship_transport_step, longship_fire

   integer, parameter, public :: longship_ok = 0, longship_plan_error = 1, longship_field_error = 2
   integer, parameter, public :: longship_response_rejected = 3, longship_peer_failure = 4
   integer, parameter, public :: longship_accepted = 0, longship_queued = 1
   integer, parameter, public :: longship_already_received = 2, longship_limit_met = 3
   integer, parameter, public :: longship_ended = 4
   integer(int8), parameter, public :: longship_cell_skipped = 0, longship_cell_model = 1
   integer(int8), parameter, public :: longship_cell_bypass = 2, longship_cell_fallback = 3
   integer(int8), parameter, public :: longship_cell_exact = 4, longship_cell_declined = 5

   type :: longship_ship
      private
      type(c_ptr) :: handle = c_null_ptr
   contains
      procedure :: attach, detach, fail, stop_requested, topology_changed
      procedure :: programme_name, describe, keeps_samples, is_uniform, halo, length_name
      procedure :: record_transport
      procedure :: record, update, version
   end type

   type :: longship_binding
      private
      type(c_ptr) :: handle = c_null_ptr
   contains
      procedure :: bind => bind_fields
      procedure :: unbind, wait, cancel
      ! One `active` of any type would be ambiguous with a positional `time`. An optional one would
      ! not do either: gfortran takes some empty arrays for absent ones.
      generic :: exchange => exchange_all, exchange_mask, exchange_int32, exchange_int64
      generic :: submit => submit_all, submit_mask, submit_int32, submit_int64
      procedure, private :: exchange_all, exchange_mask, exchange_int32, exchange_int64
      procedure, private :: submit_all, submit_mask, submit_int32, submit_int64
   end type

   type :: longship_declaration
      character(:), allocatable :: name
      integer :: width
      logical :: is_output
   end type

   type, bind(c) :: longship_transport_step
      integer(c_int64_t) :: cells = 0, iterations = 0, bounded_cells = 0
      real(c_double) :: pre_solve_seconds = 0, assembly_seconds = 0, solve_seconds = 0
      real(c_double) :: post_solve_seconds = 0, commit_seconds = 0
   end type

   ! A longship_dtype is one of these, plus the bytes of an element.
   integer, parameter :: reals = 0, integers = int(z'100'), logicals = int(z'300')
   integer, parameter :: mask_dtype = logicals + storage_size(.true.)/8

   integer, parameter :: max_axes = 16, max_rank = 7
   type, bind(c) :: c_array
      type(c_ptr) :: name = c_null_ptr, data = c_null_ptr
      integer(c_int) :: dtype = 0
      integer(c_int32_t) :: rank = 0
      integer(c_int64_t) :: shape(max_axes) = 0, strides(max_axes) = 0
      integer(c_int32_t) :: cell_rank = 0, cell_axes(max_axes) = 0, is_fortran = 1
      integer(c_int64_t) :: lower_bounds(max_axes) = 1
   end type

   integer(c_int), parameter :: sound = 0, never_made = 1, unallocated = 2, too_many_dims = 3
   integer(c_int), parameter :: assumed_size = 4, lost_component = 5, cell_dims_twice = 6
   character(*), parameter :: faults(6) = [character(110) :: &
      'was not made by longship_field()', &
      'is not allocated or associated', &
      'has more than 7 dimensions. Pass a section of it', &
      'is an assumed-size array. Pass a section that states its last bound', &
      'is a component, whose place gfortran loses here. Point at it, as in p => cells(:)%wet, &
      &and pass p', &
      'has both cell_dim and cell_dims. Give only one']

   type, bind(c) :: array_view
      integer(c_int) :: fault = never_made
      type(c_array) :: array
   end type
   type(array_view), parameter :: no_array = array_view(never_made, c_array())

   integer, parameter :: longest_name = 255
   type, bind(c) :: longship_field
      private
      ! A call that matches no function below is read as a structure constructor. The compiler then
      ! quotes the first component, so that is named after the remedy. It holds the field's name.
      character(kind=c_char) :: &
         pass_a_target_or_pointer_of_real32_real64_integer_or_logical(longest_name + 1) = ' '
      type(array_view) :: view
   end type

   ! longship_field(name, values, cell_dim, cell_dims), where either of the last two lists the
   ! dimensions that count cells. `values` is a pointer dummy, so the compiler insists on a target
   ! or a pointer, and passes no copy. It is asynchronous so that gfortran refuses a vector
   ! subscript too. A class(*) pointer would refuse ordinary pointers, so each kind has a function.
   interface longship_field
      module procedure of_real32, of_real64, of_int8, of_int16, of_int32, of_int64
      module procedure of_logical8, of_logical16, of_logical32, of_logical64
   end interface

   ! CFI_cdesc_t as gfortran lays it out.
   logical, parameter :: is_gfortran = index(compiler_version(), 'GCC') == 1
   type, bind(c) :: gfortran_descriptor
      type(c_ptr) :: data
      integer(c_size_t) :: element_bytes
      integer(c_int64_t) :: version_rank_and_type
      integer(c_ptrdiff_t) :: bound_extent_stride(3, max_rank)
   end type

   type, bind(c) :: c_declaration
      type(c_ptr) :: name
      integer(c_int32_t) :: width, is_output
   end type

   logical, parameter :: wait_too = .true., wait_later = .false.
   integer(c_int64_t), parameter :: no_time_index = -1

   ! A process attaches once. Detaching frees every binding, and this is how they come to know.
   type(c_ptr), save :: attached = c_null_ptr

   interface
      type(c_ptr) function c_message() bind(c, name='longship_message')
         import
      end function
      integer(c_int) function c_attach(files, rank, ranks, ship) bind(c, name='longship_attach_to')
         import
         character(kind=c_char), intent(in) :: files(*)
         integer(c_int), value :: rank, ranks
         type(c_ptr), intent(out) :: ship
      end function
      integer(c_int) function c_detach(ship) bind(c, name='longship_detach')
         import
         type(c_ptr), value :: ship
      end function
      subroutine c_fail(ship, cause) bind(c, name='longship_fail')
         import
         type(c_ptr), value :: ship
         character(kind=c_char), intent(in) :: cause(*)
      end subroutine
      integer(c_int) function c_stop_requested(ship, flag) bind(c, name='longship_stop_requested')
         import
         type(c_ptr), value :: ship
         integer(c_int), intent(inout) :: flag
      end function
      subroutine c_topology_changed(ship) bind(c, name='longship_topology_changed')
         import
         type(c_ptr), value :: ship
      end subroutine
      type(c_ptr) function c_programme_name(ship, number) bind(c, name='longship_programme_name')
         import
         type(c_ptr), value :: ship
         integer(c_int), value :: number
      end function
      integer(c_int) function c_describe(ship, programme, fields, length) &
         bind(c, name='longship_describe')
         import
         type(c_ptr), value :: ship
         character(kind=c_char), intent(in) :: programme(*)
         type(c_ptr), intent(out) :: fields
         integer(c_int), intent(out) :: length
      end function
      integer(c_int) function c_keeps_samples(ship, programme) bind(c, name='longship_keeps_samples')
         import
         type(c_ptr), value :: ship
         character(kind=c_char), intent(in) :: programme(*)
      end function
      integer(c_int) function c_is_uniform(ship, programme, field) bind(c, name='longship_is_uniform')
         import
         type(c_ptr), value :: ship
         character(kind=c_char), intent(in) :: programme(*), field(*)
      end function
      integer(c_int) function c_halo(ship, programme) bind(c, name='longship_halo')
         import
         type(c_ptr), value :: ship
         character(kind=c_char), intent(in) :: programme(*)
      end function
      type(c_ptr) function c_length_name(ship, programme, field) bind(c, name='longship_length_name')
         import
         type(c_ptr), value :: ship
         character(kind=c_char), intent(in) :: programme(*), field(*)
      end function
      integer(c_int) function c_bind(ship, programme, arrays, length, binding) &
         bind(c, name='longship_bind_arrays')
         import
         type(c_ptr), value :: ship
         character(kind=c_char), intent(in) :: programme(*)
         type(c_array), target :: arrays(*)
         integer(c_int), value :: length
         type(c_ptr), intent(out) :: binding
      end function
      subroutine c_unbind(binding) bind(c, name='longship_unbind')
         import
         type(c_ptr), value :: binding
      end subroutine
      integer(c_int) function c_exchange(binding, active, cell_status, time, time_index) &
         bind(c, name='longship_exchange_with')
         import
         type(c_ptr), value :: binding, active, cell_status
         real(c_double), value :: time
         integer(c_int64_t), value :: time_index
      end function
      integer(c_int) function c_submit(binding, active, cell_status, time, time_index) &
         bind(c, name='longship_submit_with')
         import
         type(c_ptr), value :: binding, active, cell_status
         real(c_double), value :: time
         integer(c_int64_t), value :: time_index
      end function
      integer(c_int) function c_wait(binding) bind(c, name='longship_wait')
         import
         type(c_ptr), value :: binding
      end function
      subroutine c_cancel(binding) bind(c, name='longship_cancel')
         import
         type(c_ptr), value :: binding
      end subroutine
      integer(c_int) function c_record_transport(ship, programme, field, step) &
         bind(c, name='longship_record_transport')
         import
         type(c_ptr), value :: ship
         character(kind=c_char), intent(in) :: programme(*), field(*)
         type(longship_transport_step), intent(in) :: step
      end function
      integer(c_int) function c_record(ship, programme, arrays, length, active) &
         bind(c, name='longship_record')
         import
         type(c_ptr), value :: ship, active
         character(kind=c_char), intent(in) :: programme(*)
         type(c_array), target :: arrays(*)
         integer(c_int), value :: length
      end function
      integer(c_int) function c_update(ship, programme, file) bind(c, name='longship_update')
         import
         type(c_ptr), value :: ship
         character(kind=c_char), intent(in) :: programme(*), file(*)
      end function
      integer(c_int) function c_version(ship, programme, number) bind(c, name='longship_version')
         import
         type(c_ptr), value :: ship
         character(kind=c_char), intent(in) :: programme(*)
         integer(c_int64_t), intent(out) :: number
      end function
      integer(c_int) function c_fire(event, names, values, length, id, answer) &
         bind(c, name='longship_fire')
         import
         character(kind=c_char), intent(in) :: event(*)
         type(c_ptr), target :: names(*)
         real(c_double), intent(in) :: values(*)
         integer(c_int), value :: length
         type(c_ptr), value :: id
         integer(c_int), intent(inout) :: answer
      end function
      integer(c_size_t) function c_strlen(text) bind(c, name='strlen')
         import
         type(c_ptr), value :: text
      end function
      ! C receives an assumed-rank array as the address of its descriptor.
      subroutine copy_descriptor(values, copy, bytes) bind(c, name='bcopy')
         import
         type(*), target :: values(..)
         type(gfortran_descriptor), intent(out) :: copy
         integer(c_size_t), value :: bytes
      end subroutine
   end interface

contains

   ! ---- The run ----

   subroutine attach(ship, rank, ranks, status, message, files)
      class(longship_ship), intent(inout) :: ship
      integer, intent(in) :: rank, ranks
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      character(*), intent(in), optional :: files
      type(c_ptr) :: handle
      integer(c_int) :: code

      if (present(files)) then
         code = c_attach(to_c(files), int(rank, c_int), int(ranks, c_int), handle)
      else
         code = c_attach(c_null_char, int(rank, c_int), int(ranks, c_int), handle)
      end if
      if (code == longship_ok) then
         ship%handle = handle
         attached = handle
      end if
      call conclude(code, status, message)
   end subroutine

   subroutine detach(ship, status, message)
      class(longship_ship), intent(inout) :: ship
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      type(c_ptr) :: handle

      handle = live(ship%handle)
      if (c_associated(handle)) attached = c_null_ptr
      ship%handle = c_null_ptr
      call conclude(c_detach(handle), status, message)
   end subroutine

   subroutine fail(ship, cause)
      class(longship_ship), intent(in) :: ship
      character(*), intent(in) :: cause

      call c_fail(live(ship%handle), to_c(cause))
   end subroutine

   ! Every call counts, and Fortran may leave a function in an expression uncalled.
   subroutine stop_requested(ship, requested, status, message)
      class(longship_ship), intent(in) :: ship
      logical, intent(out) :: requested
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      integer(c_int) :: flag

      flag = 0
      call conclude(c_stop_requested(live(ship%handle), flag), status, message)
      requested = flag /= 0
   end subroutine

   subroutine topology_changed(ship)
      class(longship_ship), intent(in) :: ship

      call c_topology_changed(live(ship%handle))
   end subroutine

   subroutine record_transport(ship, programme, field, step, status, message)
      class(longship_ship), intent(in) :: ship
      character(*), intent(in) :: programme, field
      type(longship_transport_step), intent(in) :: step
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message

      call conclude(c_record_transport(live(ship%handle), to_c(programme), to_c(field), step), &
                    status, message)
   end subroutine

   ! ---- Recipes ----

   subroutine longship_fire(event, names, values, id, answer, status, message)
      character(*), intent(in) :: event
      character(*), intent(in), optional :: names(:), id
      real(real64), intent(in), optional :: values(:)
      integer, intent(inout), optional :: answer
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      character(kind=c_char), allocatable, target :: characters(:, :), id_characters(:)
      type(c_ptr), allocatable, target :: addresses(:)
      real(c_double), allocatable :: numbers(:)
      type(c_ptr) :: id_address
      integer(c_int) :: code, received
      integer :: i

      allocate (addresses(0), numbers(0))
      if (present(values)) numbers = values
      if (present(names)) then
         allocate (characters(len(names) + 1, size(names)))
         do i = 1, size(names)
            characters(:len_trim(names(i)) + 1, i) = transfer(to_c(names(i)), [c_null_char])
            addresses = [addresses, c_loc(characters(1, i))]
         end do
      end if
      if (size(addresses) /= size(numbers)) then
         call report(longship_field_error, trim(event)//': give as many names as values', &
                     status, message)
         return
      end if
      id_address = c_null_ptr
      if (present(id)) then
         id_characters = transfer(to_c(id), [c_null_char])
         id_address = c_loc(id_characters)
      end if
      received = longship_queued
      code = c_fire(to_c(event), addresses, numbers, size(numbers, kind=c_int), id_address, received)
      if (present(answer) .and. code == longship_ok) answer = received
      call conclude(code, status, message)
   end subroutine

   ! ---- What a programme declares ----

   ! Counts from 1, and is empty past the last.
   function programme_name(ship, number) result(name)
      class(longship_ship), intent(in) :: ship
      integer, intent(in) :: number
      character(:), allocatable :: name

      call from_c(c_programme_name(live(ship%handle), int(number - 1, c_int)), name)
   end function

   logical function keeps_samples(ship, programme)
      class(longship_ship), intent(in) :: ship
      character(*), intent(in) :: programme

      keeps_samples = c_keeps_samples(live(ship%handle), to_c(programme)) /= 0
   end function

   logical function is_uniform(ship, programme, field)
      class(longship_ship), intent(in) :: ship
      character(*), intent(in) :: programme, field

      is_uniform = c_is_uniform(live(ship%handle), to_c(programme), to_c(field)) /= 0
   end function

   ! -1 if the programme has no halo.
   integer function halo(ship, programme)
      class(longship_ship), intent(in) :: ship
      character(*), intent(in) :: programme

      halo = c_halo(live(ship%handle), to_c(programme))
   end function

   ! Empty if the field has no length of its own.
   function length_name(ship, programme, field) result(name)
      class(longship_ship), intent(in) :: ship
      character(*), intent(in) :: programme, field
      character(:), allocatable :: name

      call from_c(c_length_name(live(ship%handle), to_c(programme), to_c(field)), name)
   end function

   subroutine describe(ship, programme, fields, status, message)
      class(longship_ship), intent(in) :: ship
      character(*), intent(in) :: programme
      type(longship_declaration), allocatable, intent(out) :: fields(:)
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      type(c_declaration), pointer :: declared(:)
      type(c_ptr) :: address
      integer(c_int) :: code, length
      integer :: i

      code = c_describe(live(ship%handle), to_c(programme), address, length)
      if (code /= longship_ok) length = 0
      allocate (fields(length))
      if (length > 0) call c_f_pointer(address, declared, [length])
      do i = 1, length
         call from_c(declared(i)%name, fields(i)%name)
         fields(i)%width = declared(i)%width
         fields(i)%is_output = declared(i)%is_output /= 0
      end do
      call conclude(code, status, message)
   end subroutine

   ! ---- Fields ----

   ! Without bind(c), gfortran would pass the address of cells(1) for cells(:)%s.
   type(longship_field) function of_real32(name, values, cell_dim, cell_dims) &
      result(field) bind(c, name='')
      character(*, c_char), intent(in) :: name
      real(c_float), pointer, intent(in), asynchronous :: values(..)
      integer(c_int), intent(in), optional :: cell_dim(..), cell_dims(..)

      if (associated(values)) field%view = view_of(values, reals + 4, lbound(values, kind=int64))
      call label(field, name, cell_dim, cell_dims)
   end function

   type(longship_field) function of_real64(name, values, cell_dim, cell_dims) &
      result(field) bind(c, name='')
      character(*, c_char), intent(in) :: name
      real(c_double), pointer, intent(in), asynchronous :: values(..)
      integer(c_int), intent(in), optional :: cell_dim(..), cell_dims(..)

      if (associated(values)) field%view = view_of(values, reals + 8, lbound(values, kind=int64))
      call label(field, name, cell_dim, cell_dims)
   end function

   type(longship_field) function of_int8(name, values, cell_dim, cell_dims) &
      result(field) bind(c, name='')
      character(*, c_char), intent(in) :: name
      integer(c_int8_t), pointer, intent(in), asynchronous :: values(..)
      integer(c_int), intent(in), optional :: cell_dim(..), cell_dims(..)

      if (associated(values)) field%view = view_of(values, integers + 1, lbound(values, kind=int64))
      call label(field, name, cell_dim, cell_dims)
   end function

   type(longship_field) function of_int16(name, values, cell_dim, cell_dims) &
      result(field) bind(c, name='')
      character(*, c_char), intent(in) :: name
      integer(c_int16_t), pointer, intent(in), asynchronous :: values(..)
      integer(c_int), intent(in), optional :: cell_dim(..), cell_dims(..)

      if (associated(values)) field%view = view_of(values, integers + 2, lbound(values, kind=int64))
      call label(field, name, cell_dim, cell_dims)
   end function

   type(longship_field) function of_int32(name, values, cell_dim, cell_dims) &
      result(field) bind(c, name='')
      character(*, c_char), intent(in) :: name
      integer(c_int32_t), pointer, intent(in), asynchronous :: values(..)
      integer(c_int), intent(in), optional :: cell_dim(..), cell_dims(..)

      if (associated(values)) field%view = view_of(values, integers + 4, lbound(values, kind=int64))
      call label(field, name, cell_dim, cell_dims)
   end function

   type(longship_field) function of_int64(name, values, cell_dim, cell_dims) &
      result(field) bind(c, name='')
      character(*, c_char), intent(in) :: name
      integer(c_int64_t), pointer, intent(in), asynchronous :: values(..)
      integer(c_int), intent(in), optional :: cell_dim(..), cell_dims(..)

      if (associated(values)) field%view = view_of(values, integers + 8, lbound(values, kind=int64))
      call label(field, name, cell_dim, cell_dims)
   end function

   type(longship_field) function of_logical8(name, values, cell_dim, cell_dims) &
      result(field) bind(c, name='')
      character(*, c_char), intent(in) :: name
      logical(c_bool), pointer, intent(in), asynchronous :: values(..)
      integer(c_int), intent(in), optional :: cell_dim(..), cell_dims(..)

      if (associated(values)) field%view = view_of(values, logicals + 1, lbound(values, kind=int64))
      call label(field, name, cell_dim, cell_dims)
   end function

   ! Wider logicals may not be bind(c), so view_of looks out for that address.
   type(longship_field) function of_logical16(name, values, cell_dim, cell_dims) result(field)
      character(*, c_char), intent(in) :: name
      logical(2), pointer, intent(in), asynchronous :: values(..)
      integer(c_int), intent(in), optional :: cell_dim(..), cell_dims(..)

      if (associated(values)) field%view = view_of(values, logicals + 2, lbound(values, kind=int64))
      call label(field, name, cell_dim, cell_dims)
   end function

   type(longship_field) function of_logical32(name, values, cell_dim, cell_dims) result(field)
      character(*, c_char), intent(in) :: name
      logical(4), pointer, intent(in), asynchronous :: values(..)
      integer(c_int), intent(in), optional :: cell_dim(..), cell_dims(..)

      if (associated(values)) field%view = view_of(values, logicals + 4, lbound(values, kind=int64))
      call label(field, name, cell_dim, cell_dims)
   end function

   type(longship_field) function of_logical64(name, values, cell_dim, cell_dims) result(field)
      character(*, c_char), intent(in) :: name
      logical(8), pointer, intent(in), asynchronous :: values(..)
      integer(c_int), intent(in), optional :: cell_dim(..), cell_dims(..)

      if (associated(values)) field%view = view_of(values, logicals + 8, lbound(values, kind=int64))
      call label(field, name, cell_dim, cell_dims)
   end function

   subroutine label(field, name, cell_dim, cell_dims)
      type(longship_field), intent(inout) :: field
      character(*), intent(in) :: name
      integer(c_int), intent(in), optional :: cell_dim(..), cell_dims(..)
      character(longest_name + 1) :: padded

      padded = name
      field%pass_a_target_or_pointer_of_real32_real64_integer_or_logical = transfer(padded, [' '])
      if (field%view%fault == never_made) field%view%fault = unallocated
      if (present(cell_dim)) call set_cell_axes(field%view%array, cell_dim)
      if (present(cell_dims)) call set_cell_axes(field%view%array, cell_dims)
      if (present(cell_dim) .and. present(cell_dims)) field%view%fault = cell_dims_twice
   end subroutine

   ! Whatever is wrong with them is left for `explain` to find.
   subroutine set_cell_axes(array, dims)
      type(c_array), intent(inout) :: array
      integer(c_int), intent(in) :: dims(..)

      array%cell_rank = int(min(size(dims), max_axes), c_int32_t)
      select rank (dims)
      rank (0)
         array%cell_axes(1) = dims - 1_c_int
      rank (1)
         array%cell_axes(:array%cell_rank) = dims(:array%cell_rank) - 1_c_int
      rank default
         array%cell_rank = -1
      end select
   end subroutine

   ! Where the elements of any array lie.
   type(array_view) function view_of(values, dtype, lower_bounds) result(view)
      class(*), intent(in), target :: values(..)
      integer, intent(in) :: dtype
      integer(int64), intent(in), optional :: lower_bounds(:)
      integer :: axes

      axes = rank(values)
      view%fault = too_many_dims
      if (axes > max_rank) return
      view%fault = sound
      view%array%dtype = int(dtype, c_int)
      view%array%rank = int(axes, c_int32_t)
      view%array%strides(:axes) = mod(dtype, integers)
      if (present(lower_bounds)) view%array%lower_bounds(:axes) = lower_bounds
      if (is_gfortran) then
         call place_by_descriptor(view, values)
      else
         call place_by_subscripts(view, values)
      end if
   end function

   ! In gfortran, subscripts of a class(*) array forget the gaps between components, and size()
   ! takes a last upper bound of -1 to mean an assumed size. Its descriptor has both right.
   subroutine place_by_descriptor(view, values)
      type(array_view), intent(inout) :: view
      type(*), intent(in), target :: values(..)
      type(gfortran_descriptor) :: descriptor
      integer :: axes

      axes = view%array%rank
      call copy_descriptor(values, descriptor, int(24*(1 + axes), c_size_t))
      view%array%shape(:axes) = max(descriptor%bound_extent_stride(2, :axes), 0_c_ptrdiff_t)
      if (minval(view%array%shape(:axes)) < 1) return
      view%array%data = descriptor%data
      view%array%strides(:axes) = descriptor%bound_extent_stride(3, :axes)
      ! Where it passes the address of a whole derived type, it passes that type's size too.
      if (descriptor%element_bytes /= mod(int(view%array%dtype), integers)) &
         view%fault = lost_component
   end subroutine

   subroutine place_by_subscripts(view, values)
      type(array_view), intent(inout) :: view
      class(*), intent(in), target :: values(..)
      integer :: axis

      do axis = 1, view%array%rank
         view%array%shape(axis) = size(values, axis, int64)
      end do
      if (minval(view%array%shape) < 0) view%fault = assumed_size
      if (minval(view%array%shape(:view%array%rank)) < 1) return
      view%array%data = element(values, 0)
      do axis = 1, view%array%rank
         if (view%array%shape(axis) > 1) view%array%strides(axis) = &
            as_number(element(values, axis)) - as_number(view%array%data)
      end do
   end subroutine

   ! The address of the second element along `axis`, or with 0, of the first element.
   type(c_ptr) function element(values, axis)
      class(*), intent(in), target :: values(..)
      integer, intent(in) :: axis
      integer :: i(0:max_rank)

      i = 1
      i(axis) = 2
      element = c_null_ptr
      select rank (values)
      rank (0); element = address_of(values)
      rank (1); element = address_of(values(i(1)))
      rank (2); element = address_of(values(i(1), i(2)))
      rank (3); element = address_of(values(i(1), i(2), i(3)))
      rank (4); element = address_of(values(i(1), i(2), i(3), i(4)))
      rank (5); element = address_of(values(i(1), i(2), i(3), i(4), i(5)))
      rank (6); element = address_of(values(i(1), i(2), i(3), i(4), i(5), i(6)))
      rank (7); element = address_of(values(i(1), i(2), i(3), i(4), i(5), i(6), i(7)))
      end select
   end function

   type(c_ptr) function address_of(scalar)
      type(*), intent(in), target :: scalar

      address_of = c_loc(scalar)
   end function

   ! flang's transfer() would allocate.
   integer(c_intptr_t) function as_number(address)
      type(c_ptr), intent(in), target :: address
      integer(c_intptr_t), pointer :: number

      call c_f_pointer(c_loc(address), number)
      as_number = number
   end function

   ! What is wrong with a view, as the rest of a sentence about it, or blanks.
   subroutine explain(view, fault)
      type(array_view), intent(in), target :: view
      character(*), intent(out) :: fault
      integer :: i

      fault = ''
      if (view%fault /= sound) then
         fault = faults(view%fault)
         return
      end if
      if (view%array%cell_rank < 0) fault = 'needs a number or a list of rank 1 for cell_dims'
      do i = view%array%cell_rank, 1, -1
         associate (axis => view%array%cell_axes(i))
            if (axis < 0 .or. axis >= view%array%rank) then
               write (fault, '(2(a, i0), a)') 'has rank ', view%array%rank, ', so its cells cannot &
                  &lie along dimension ', axis + 1, '. cell_dim and cell_dims count from 1'
            else if (any(view%array%cell_axes(:i - 1) == axis)) then
               write (fault, '(a, i0, a)') 'has dimension ', axis + 1, ' twice in cell_dims'
            end if
         end associate
      end do
   end subroutine

   ! Replaces what was bound before. After a failure nothing is bound, so that an exchange cannot
   ! reach arrays that have since been freed.
   subroutine bind_fields(binding, ship, programme, fields, status, message)
      class(longship_binding), intent(inout) :: binding
      class(longship_ship), intent(in) :: ship
      character(*), intent(in) :: programme
      type(longship_field), intent(in), target :: fields(:)
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      character(longest_name + 2, c_char), allocatable, target :: names(:)
      type(c_array), allocatable, target :: arrays(:)
      integer(c_int) :: length

      call binding%unbind()
      allocate (names(size(fields)), arrays(size(fields)))
      call name_arrays(ship, programme, fields, names, arrays, length, status, message)
      if (length < 0) return
      call conclude(c_bind(ship%handle, to_c(programme), arrays, length, binding%handle), &
                    status, message)
   end subroutine

   ! The first `length` arrays then point to their names. After an error, `length` is -1.
   subroutine name_arrays(ship, programme, fields, names, arrays, length, status, message)
      class(longship_ship), intent(in) :: ship
      character(*), intent(in) :: programme
      type(longship_field), intent(in) :: fields(:)
      character(longest_name + 2, c_char), intent(inout), target :: names(:)
      type(c_array), intent(inout) :: arrays(:)
      integer(c_int), intent(out) :: length
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      type(longship_declaration), allocatable :: declared(:)
      character(longest_name + 1) :: name
      character(len(faults)) :: fault
      integer :: code, i, j, found

      length = -1
      call ship%describe(programme, declared, code)
      if (code /= longship_ok) then
         call conclude(int(code, c_int), status, message)
         return
      end if

      found = 0
      do i = 1, size(fields)
         name = transfer(fields(i)%pass_a_target_or_pointer_of_real32_real64_integer_or_logical, &
                         name)
         call explain(fields(i)%view, fault)
         if (fault /= '') then
            if (.not. any([(declared(j)%name == name, j=1, size(declared))])) cycle
            call report(longship_field_error, trim(programme)//": field '"//trim(name) &
                        //"' "//trim(fault)//'.', status, message)
            return
         end if
         found = found + 1
         names(found) = to_c(name)
         arrays(found) = fields(i)%view%array
         arrays(found)%name = c_loc(names(found) (1:1))
      end do
      length = int(found, c_int)
   end subroutine

   subroutine record(ship, programme, fields, active, status, message)
      class(longship_ship), intent(in) :: ship
      character(*), intent(in) :: programme
      type(longship_field), intent(in), target :: fields(:)
      logical, intent(in), optional, target :: active(..)
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      character(longest_name + 2, c_char), allocatable, target :: names(:)
      type(c_array), allocatable, target :: arrays(:)
      type(array_view), target :: mask
      character(len(faults)) :: fault
      type(c_ptr) :: cells
      integer(c_int) :: length

      allocate (names(size(fields)), arrays(size(fields)))
      call name_arrays(ship, programme, fields, names, arrays, length, status, message)
      if (length < 0) return
      cells = c_null_ptr
      if (present(active)) then
         mask = view_of(active, mask_dtype)
         call explain(mask, fault)
         if (fault /= '') then
            call report(longship_field_error, 'active '//trim(fault)//'.', status, message)
            return
         end if
         cells = c_loc(mask%array)
      end if
      call conclude(c_record(ship%handle, to_c(programme), arrays, length, cells), status, message)
   end subroutine

   subroutine update(ship, programme, file, status, message)
      class(longship_ship), intent(in) :: ship
      character(*), intent(in) :: programme, file
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message

      call conclude(c_update(live(ship%handle), to_c(programme), to_c(file)), status, message)
   end subroutine

   subroutine version(ship, programme, number, status, message)
      class(longship_ship), intent(in) :: ship
      character(*), intent(in) :: programme
      integer, intent(out) :: number
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      integer(c_int64_t) :: found

      call conclude(c_version(live(ship%handle), to_c(programme), found), status, message)
      number = int(found)
   end subroutine

   subroutine unbind(binding)
      class(longship_binding), intent(inout) :: binding

      call c_unbind(live(binding%handle))
      binding%handle = c_null_ptr
   end subroutine

   ! ---- Exchanges ----

   subroutine exchange_all(binding, time, time_index, status, message, cell_status)
      class(longship_binding), intent(inout) :: binding
      real(real64), intent(in), optional :: time
      integer, intent(in), optional :: time_index
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      integer(int8), intent(inout), optional, target :: cell_status(..)

      call send(binding, wait_too, no_array, status_now(cell_status), &
                time, time_index, status, message)
   end subroutine

   subroutine exchange_mask(binding, active, time, time_index, status, message, cell_status)
      class(longship_binding), intent(inout) :: binding
      logical, intent(in), target :: active(..)
      real(real64), intent(in), optional :: time
      integer, intent(in), optional :: time_index
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      integer(int8), intent(inout), optional, target :: cell_status(..)

      call send(binding, wait_too, view_of(active, mask_dtype), status_now(cell_status), &
                time, time_index, status, message)
   end subroutine

   subroutine exchange_int32(binding, active, time, time_index, status, message, cell_status)
      class(longship_binding), intent(inout) :: binding
      integer(int32), intent(in), target :: active(:)
      real(real64), intent(in), optional :: time
      integer, intent(in), optional :: time_index
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      integer(int8), intent(inout), optional, target :: cell_status(..)

      call send(binding, wait_too, view_of(active, integers + 4), status_now(cell_status), &
                time, time_index, status, message)
   end subroutine

   subroutine exchange_int64(binding, active, time, time_index, status, message, cell_status)
      class(longship_binding), intent(inout) :: binding
      integer(int64), intent(in), target :: active(:)
      real(real64), intent(in), optional :: time
      integer, intent(in), optional :: time_index
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      integer(int8), intent(inout), optional, target :: cell_status(..)

      call send(binding, wait_too, view_of(active, integers + 8), status_now(cell_status), &
                time, time_index, status, message)
   end subroutine

   ! `wait` writes cell_status, so here it is a pointer dummy, which cannot be a copy.
   subroutine submit_all(binding, time, time_index, status, message, cell_status)
      class(longship_binding), intent(inout) :: binding
      real(real64), intent(in), optional :: time
      integer, intent(in), optional :: time_index
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      integer(int8), intent(in), optional, pointer, asynchronous :: cell_status(..)

      call send(binding, wait_later, no_array, status_later(cell_status), &
                time, time_index, status, message)
   end subroutine

   subroutine submit_mask(binding, active, time, time_index, status, message, cell_status)
      class(longship_binding), intent(inout) :: binding
      logical, intent(in), target :: active(..)
      real(real64), intent(in), optional :: time
      integer, intent(in), optional :: time_index
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      integer(int8), intent(in), optional, pointer, asynchronous :: cell_status(..)

      call send(binding, wait_later, view_of(active, mask_dtype), status_later(cell_status), &
                time, time_index, status, message)
   end subroutine

   subroutine submit_int32(binding, active, time, time_index, status, message, cell_status)
      class(longship_binding), intent(inout) :: binding
      integer(int32), intent(in), target :: active(:)
      real(real64), intent(in), optional :: time
      integer, intent(in), optional :: time_index
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      integer(int8), intent(in), optional, pointer, asynchronous :: cell_status(..)

      call send(binding, wait_later, view_of(active, integers + 4), status_later(cell_status), &
                time, time_index, status, message)
   end subroutine

   subroutine submit_int64(binding, active, time, time_index, status, message, cell_status)
      class(longship_binding), intent(inout) :: binding
      integer(int64), intent(in), target :: active(:)
      real(real64), intent(in), optional :: time
      integer, intent(in), optional :: time_index
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      integer(int8), intent(in), optional, pointer, asynchronous :: cell_status(..)

      call send(binding, wait_later, view_of(active, integers + 8), status_later(cell_status), &
                time, time_index, status, message)
   end subroutine

   subroutine wait(binding, status, message)
      class(longship_binding), intent(inout) :: binding
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message

      call conclude(c_wait(live(binding%handle)), status, message)
   end subroutine

   subroutine cancel(binding)
      class(longship_binding), intent(inout) :: binding

      call c_cancel(live(binding%handle))
   end subroutine

   type(array_view) function status_now(cell_status) result(view)
      integer(int8), optional, target :: cell_status(..)

      view = no_array
      if (present(cell_status)) view = view_of(cell_status, integers + 1)
   end function

   type(array_view) function status_later(cell_status) result(view)
      integer(int8), intent(in), optional, pointer :: cell_status(..)

      view = no_array
      if (.not. present(cell_status)) return
      view%fault = unallocated
      if (associated(cell_status)) view = view_of(cell_status, integers + 1)
   end function

   subroutine send(binding, waits, active, cell_status, time, time_index, status, message)
      class(longship_binding), intent(inout) :: binding
      logical, intent(in) :: waits
      type(array_view), value :: active, cell_status
      real(real64), intent(in), optional :: time
      integer, intent(in), optional :: time_index
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      character(*), parameter :: arguments(2) = [character(11) :: 'active', 'cell_status']
      type(array_view), target :: views(2)
      type(c_ptr) :: arrays(2)
      real(c_double) :: c_time
      integer(c_int64_t) :: c_index
      integer(c_int) :: code
      integer :: i

      views(1) = active
      views(2) = cell_status
      do i = 1, 2
         arrays(i) = c_null_ptr
         if (views(i)%fault == never_made) cycle
         if (views(i)%fault /= sound) then
            call report(longship_field_error, trim(arguments(i))//' ' &
                        //trim(faults(views(i)%fault))//'. No field was changed.', status, message)
            return
         end if
         arrays(i) = c_loc(views(i)%array)
      end do

      c_time = 0
      c_index = no_time_index
      if (present(time)) c_time = time
      if (present(time_index)) c_index = time_index
      if (waits) then
         code = c_exchange(live(binding%handle), arrays(1), arrays(2), c_time, c_index)
      else
         code = c_submit(live(binding%handle), arrays(1), arrays(2), c_time, c_index)
      end if
      call conclude(code, status, message)
   end subroutine

   ! ---- Between the languages ----

   type(c_ptr) function live(handle)
      type(c_ptr), value :: handle

      live = c_null_ptr
      if (c_associated(attached)) live = handle
   end function

   subroutine conclude(code, status, message)
      integer(c_int), intent(in) :: code
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message
      character(:), allocatable :: cause

      if (code == longship_ok) then
         if (present(status)) status = longship_ok
      else
         call from_c(c_message(), cause)
         call report(int(code), cause, status, message)
      end if
   end subroutine

   subroutine report(code, cause, status, message)
      integer, intent(in) :: code
      character(*), intent(in) :: cause
      integer, intent(out), optional :: status
      character(*), intent(inout), optional :: message

      if (present(message)) message = cause
      if (present(status)) then
         status = code
         return
      end if
      write (error_unit, '(2a)') 'longship: ', cause
      flush (error_unit)
      if (c_associated(attached)) call c_fail(attached, to_c(cause))
      stop 1
   end subroutine

   pure function to_c(text)
      character(*), intent(in) :: text
      character(len_trim(text) + 1, c_char) :: to_c

      to_c = trim(text)//c_null_char
   end function

   ! Not a function, whose result's length gfortran would keep in a variable that threads share.
   subroutine from_c(address, text)
      type(c_ptr), value :: address
      character(:), allocatable, intent(out) :: text
      character(kind=c_char), pointer :: characters(:)
      integer :: i

      text = ''
      if (.not. c_associated(address)) return
      call c_f_pointer(address, characters, [c_strlen(address)])
      text = repeat(' ', size(characters))
      do i = 1, size(characters)
         text(i:i) = characters(i)
      end do
   end subroutine

end module
