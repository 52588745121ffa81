// VERDICT: safe
// FLAGS: --assume 'arg0 > 0'
// RULE: A barrier in a loop orders nothing if the loop may not run.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @zero_trips(%n: index, %out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c64 : index
    memref.store %v, %lds[%t] : memref<128xi32, 3>
    scf.for %i = %c0 to %n step %c1 {
      gpu.barrier
    }
    %x = memref.load %lds[%peer] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
