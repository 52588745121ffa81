// VERDICT: safe
// FLAGS: --assume 'arg0 != 0'
// RULE: A division by zero gives an arbitrary value.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @division_by_zero(%n: index, %out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %zero = arith.divui %c0, %n : index
    %bits = arith.andi %zero, %c64 : index
    %from = arith.xori %t, %bits : index
    memref.store %v, %lds[%t] : memref<128xi32, 3>
    %x = memref.load %lds[%from] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
