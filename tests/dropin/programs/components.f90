! Valid coarray Fortran that reaches memory which OpenCoarrays never attaches.
program components
  implicit none
  type holder
    integer, allocatable :: values(:)
  end type
  type alias
    integer, pointer :: values(:) => null()
  end type
  type(holder), allocatable :: assigned[:], moved[:]
  type(alias), allocatable :: pointing[:]
  integer, allocatable, target :: pointee(:)
  integer, allocatable :: source(:)
  integer :: me, next, got(3)

  me = this_image()
  next = mod(me, num_images()) + 1
  allocate(assigned[*], moved[*], pointing[*])
  assigned = holder([me, 10, 11])
  allocate(source(3), pointee(3))
  source(:) = [me, 20, 21]
  call move_alloc(source, moved%values)
  pointee(:) = [me, 30, 31]
  pointing%values => pointee
  sync all

  got = assigned[next]%values
  if (any(got /= [next, 10, 11])) error stop 'the assigned component is wrong'
  got = moved[next]%values
  if (any(got /= [next, 20, 21])) error stop 'the moved component is wrong'
  got = pointing[next]%values
  if (any(got /= [next, 30, 31])) error stop 'the pointer component is wrong'
  pointing[next]%values(2) = 99
  sync all
  if (pointee(2) /= 99) error stop 'the put through the pointer is lost'
  if (me == 1) print '(a)', 'Test passed'
end program
