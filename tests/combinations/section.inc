! The body of solver.f90's functions, each of which declares p0 to p4 with its own type.
select case (rank)
case (0)
   call c_f_pointer(start, p0)
   field = longship_field(trim(name), p0)
case (1)
   call c_f_pointer(start, p1, extent(:1))
   field = longship_field(trim(name), p1(lo(1):hi(1):by(1)))
case (2)
   call c_f_pointer(start, p2, extent(:2))
   field = longship_field(trim(name), p2(lo(1):hi(1):by(1), lo(2):hi(2):by(2)), &
                          cell_dims=cell_dims(:cell_rank))
case (3)
   call c_f_pointer(start, p3, extent(:3))
   field = longship_field(trim(name), p3(lo(1):hi(1):by(1), lo(2):hi(2):by(2), lo(3):hi(3):by(3)), &
                          cell_dims=cell_dims(:cell_rank))
case default
   call c_f_pointer(start, p4, extent)
   field = longship_field(trim(name), p4(lo(1):hi(1):by(1), lo(2):hi(2):by(2), lo(3):hi(3):by(3), &
                                         lo(4):hi(4):by(4)), cell_dims=cell_dims(:cell_rank))
end select
