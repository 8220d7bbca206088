; Whether an x86-64 processor has the object's level. Only kernels use more than the first level's instructions.

%Registers = type {i32, i32, i32, i32}

define internal %Registers @cpuid(i32 %leaf) alwaysinline {
  %registers = call %Registers asm sideeffect "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}"(i32 %leaf, i32 0)
  ret %Registers %registers
}

define internal i1 @has.all(i32 %bits, i64 %wanted) alwaysinline {
  %wide = zext i32 %bits to i64
  %found = and i64 %wide, %wanted
  %all = icmp eq i64 %found, %wanted
  ret i1 %all
}

define internal i1 @processor.suffices() {
  %basic = call %Registers @cpuid(i32 1)
  %basic_bits = extractvalue %Registers %basic, 2
  %basic_wanted = call i64 @BASIC_FEATURES()
  %has_basic = call i1 @has.all(i32 %basic_bits, i64 %basic_wanted)
  %structured = call %Registers @cpuid(i32 7)
  %structured_bits = extractvalue %Registers %structured, 1
  %structured_wanted = call i64 @STRUCTURED_FEATURES()
  %has_structured = call i1 @has.all(i32 %structured_bits, i64 %structured_wanted)
  %extended = call %Registers @cpuid(i32 u0x80000001)
  %extended_bits = extractvalue %Registers %extended, 2
  %extended_wanted = call i64 @EXTENDED_FEATURES()
  %has_extended = call i1 @has.all(i32 %extended_bits, i64 %extended_wanted)
  %has_two = and i1 %has_basic, %has_structured
  %has_instructions = and i1 %has_two, %has_extended
  ; The levels that need the system to save their registers have xgetbv among their basic features.
  %saved_wanted = call i64 @SAVED_REGISTERS()
  %needs_saving = icmp ne i64 %saved_wanted, 0
  %asks = and i1 %has_instructions, %needs_saving
  br i1 %asks, label %ask, label %answer
ask:
  %saved = call {i32, i32} asm sideeffect "xgetbv", "={ax},={dx},{cx}"(i32 0)
  %saved_bits = extractvalue {i32, i32} %saved, 0
  %are_saved = call i1 @has.all(i32 %saved_bits, i64 %saved_wanted)
  ret i1 %are_saved
answer:
  ret i1 %has_instructions
}
