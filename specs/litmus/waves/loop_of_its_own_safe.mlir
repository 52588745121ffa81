// VERDICT: safe
// RULE: Barriers in the loops of a producer and a consumer pair by count.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @loop_of_its_own(%n: index, %v: i32) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %peer = arith.xori %t, %c64 : index
    %produces = arith.cmpi ult, %t, %c64 : index
    scf.if %produces {
      scf.for %i = %c0 to %n step %c1 {
        memref.store %v, %lds[%t] : memref<128xi32, 3>
        gpu.barrier
        gpu.barrier
      }
    } else {
      scf.for %j = %c0 to %n step %c1 {
        gpu.barrier
        %x = memref.load %lds[%peer] : memref<128xi32, 3>
        gpu.barrier
      }
    }
    gpu.return
  }
}
