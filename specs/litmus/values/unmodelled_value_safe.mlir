// VERDICT: safe
// RULE: A witness may not depend on the value of an op that is not modelled.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @unmodelled_value(%out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c63 = arith.constant 63 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %y = gpu.subgroup_reduce maxui %v : (i32) -> i32
    %wide = arith.index_castui %y : i32 to index
    %bits = arith.andi %wide, %c63 : index
    %from = arith.xori %t, %bits : index
    memref.store %v, %lds[%t] : memref<128xi32, 3>
    %x = memref.load %lds[%from] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
