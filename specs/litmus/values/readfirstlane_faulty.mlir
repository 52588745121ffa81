// VERDICT: barrier
// KIND: divergent-barrier
// RULE: The result of readfirstlane is the same in all lanes of a wave.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @readfirstlane(%in: memref<?xi32, 1>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %k0 = arith.constant 0 : i32
    %t = gpu.thread_id x
    %y = memref.load %in[%t] : memref<?xi32, 1>
    %z = arith.addi %y, %k0 : i32
    %some = arith.cmpi eq, %z, %k0 : i32
    scf.if %some {
      gpu.barrier
    }
    gpu.return
  }
}
