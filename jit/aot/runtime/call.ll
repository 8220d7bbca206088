; The entry points of an object, and their checks of what the caller gives. jit/aot/definitions.c defines the
; fields, the @CONSTANTS, the @words and the @fail functions.

declare i32 @vsnprintf(ptr, i64, ptr, ptr)

; Room for the va_list of either architecture. Both pass one as a pointer to it.
%Arguments = type [4 x i64]

define internal i1 @failed(ptr %frame) alwaysinline {
  %status = call i64 @frame.status(ptr %frame)
  %failed = icmp ne i64 %status, 0
  ret i1 %failed
}

; Records a failure, unless there has been one.
define internal void @fail(ptr %frame, i64 %status, ptr %format, ...) cold noinline {
  %arguments = alloca %Arguments, align 8
  %failed = call i1 @failed(ptr %frame)
  br i1 %failed, label %done, label %record
record:
  call void @frame.status.set(ptr %frame, i64 %status)
  %call = call ptr @frame.call(ptr %frame)
  %message = call ptr @call.message.at(ptr %call)
  %room = call i64 @MESSAGE_BYTES()
  call void @llvm.va_start.p0(ptr %arguments)
  call i32 @vsnprintf(ptr %message, i64 %room, ptr %format, ptr %arguments)
  call void @llvm.va_end.p0(ptr %arguments)
  br label %done
done:
  ret void
}

; ---- Arrays and ports, by number

define internal ptr @nth.array(ptr %arrays, i64 %index) alwaysinline {
  %each = call i64 @ARRAY_BYTES()
  %offset = mul i64 %index, %each
  %array = getelementptr i8, ptr %arrays, i64 %offset
  ret ptr %array
}

define internal ptr @input(ptr %frame, i64 %index) alwaysinline {
  %call = call ptr @frame.call(ptr %frame)
  %arrays = call ptr @call.inputs(ptr %call)
  %array = call ptr @nth.array(ptr %arrays, i64 %index)
  ret ptr %array
}

define internal ptr @output(ptr %frame, i64 %index) alwaysinline {
  %call = call ptr @frame.call(ptr %frame)
  %arrays = call ptr @call.outputs(ptr %call)
  %array = call ptr @nth.array(ptr %arrays, i64 %index)
  ret ptr %array
}

define internal ptr @nth.port(ptr %ports, i64 %index) alwaysinline {
  %at = getelementptr ptr, ptr %ports, i64 %index
  %port = load ptr, ptr %at
  ret ptr %port
}

define internal ptr @extent.at(ptr %array, i64 %axis) alwaysinline {
  %shape = call ptr @array.shape.at(ptr %array)
  %at = getelementptr i64, ptr %shape, i64 %axis
  ret ptr %at
}

; Whether an input is state that takes its first value from the weights.
define internal i1 @is.left.out(ptr %port, ptr %array) alwaysinline {
  %flag = call i32 @port.is_state(ptr %port)
  %is_state = icmp ne i32 %flag, 0
  %data = call ptr @array.data(ptr %array)
  %no_data = icmp eq ptr %data, null
  %left_out = and i1 %is_state, %no_data
  ret i1 %left_out
}

; NULL has no bytes, whatever the size says.
define internal i64 @room(ptr %data, i64 %size) alwaysinline {
  %no_data = icmp eq ptr %data, null
  %room = select i1 %no_data, i64 0, i64 %size
  ret i64 %room
}

define internal i64 @room.of(ptr %array) alwaysinline {
  %data = call ptr @array.data(ptr %array)
  %size = call i64 @array.size(ptr %array)
  %room = call i64 @room(ptr %data, i64 %size)
  ret i64 %room
}

define internal i64 @room.of.workspace(ptr %call) alwaysinline {
  %data = call ptr @call.workspace(ptr %call)
  %size = call i64 @call.workspace_size(ptr %call)
  %room = call i64 @room(ptr %data, i64 %size)
  ret i64 %room
}

; ---- Shapes

define internal void @check.not.negative(ptr %frame, ptr %port, i64 %axis, i64 %extent) {
  %name = call ptr @port.name(ptr %port)
  %type = call ptr @port.type(ptr %port)
  %negative = icmp slt i64 %extent, 0
  call void @fail.negative(ptr %frame, i1 %negative, ptr %name, ptr %type, i64 %axis, i64 %extent)
  ret void
}

define internal void @bind.size(ptr %frame, i64 %slot, i64 %index, i64 %axis) {
  %port = call ptr @nth.port(ptr @inputs, i64 %index)
  %array = call ptr @input(ptr %frame, i64 %index)
  %at = call ptr @extent.at(ptr %array, i64 %axis)
  %extent = load i64, ptr %at
  call void @check.not.negative(ptr %frame, ptr %port, i64 %axis, i64 %extent)
  call void @set.size(ptr %frame, i64 %slot, i64 %extent)
  ret void
}

define internal void @check.extent(ptr %frame, i64 %index, i64 %axis, i64 %expected) {
  %port = call ptr @nth.port(ptr @inputs, i64 %index)
  %array = call ptr @input(ptr %frame, i64 %index)
  %at = call ptr @extent.at(ptr %array, i64 %axis)
  %extent = load i64, ptr %at
  %differs = icmp ne i64 %extent, %expected
  %left_out = call i1 @is.left.out(ptr %port, ptr %array)
  %wrong = select i1 %left_out, i1 false, i1 %differs
  %name = call ptr @port.name(ptr %port)
  %type = call ptr @port.type(ptr %port)
  call void @fail.extent(ptr %frame, i1 %wrong, ptr %name, ptr %type, i64 %axis, i64 %extent, i64 %expected)
  ret void
}

; The bytes that an array's shape stands for.
define internal i64 @bytes.of(ptr %frame, ptr %port, ptr %array) {
entry:
  %rank32 = call i32 @port.rank(ptr %port)
  %rank = sext i32 %rank32 to i64
  br label %test
test:
  %axis = phi i64 [0, %entry], [%next, %each]
  %count = phi i64 [1, %entry], [%product, %each]
  %more = icmp slt i64 %axis, %rank
  br i1 %more, label %each, label %done
each:
  %at = call ptr @extent.at(ptr %array, i64 %axis)
  %extent = load i64, ptr %at
  call void @check.not.negative(ptr %frame, ptr %port, i64 %axis, i64 %extent)
  %product = call i64 @product(ptr %frame, i64 %count, i64 %extent)
  %next = add i64 %axis, 1
  br label %test
done:
  %element_size = call i64 @port.element_size(ptr %port)
  %bytes = call i64 @bytes(ptr %frame, i64 %count, i64 %element_size)
  ret i64 %bytes
}

define internal void @set.extent(ptr %frame, i64 %index, i64 %axis, i64 %extent) {
  %failed = call i1 @failed(ptr %frame)
  br i1 %failed, label %done, label %set
set:
  %array = call ptr @output(ptr %frame, i64 %index)
  %at = call ptr @extent.at(ptr %array, i64 %axis)
  store i64 %extent, ptr %at
  br label %done
done:
  ret void
}

define internal void @need.output(ptr %frame, i64 %index, i1 %shape_is_known) {
  %array = call ptr @output(ptr %frame, i64 %index)
  call void @array.needed.set(ptr %array, i64 0)
  %failed = call i1 @failed(ptr %frame)
  %can_tell = select i1 %failed, i1 false, i1 %shape_is_known
  br i1 %can_tell, label %tell, label %done
tell:
  %port = call ptr @nth.port(ptr @outputs, i64 %index)
  %bytes = call i64 @bytes.of(ptr %frame, ptr %port, ptr %array)
  call void @array.needed.set(ptr %array, i64 %bytes)
  br label %done
done:
  ret void
}

; ---- Data

define internal i1 @overlap(ptr %a, i64 %a_size, ptr %b, i64 %b_size) alwaysinline {
  %a_start = ptrtoint ptr %a to i64
  %b_start = ptrtoint ptr %b to i64
  %a_end = call i64 @llvm.uadd.sat.i64(i64 %a_start, i64 %a_size)
  %b_end = call i64 @llvm.uadd.sat.i64(i64 %b_start, i64 %b_size)
  %start = call i64 @llvm.umax.i64(i64 %a_start, i64 %b_start)
  %end = call i64 @llvm.umin.i64(i64 %a_end, i64 %b_end)
  %overlap = icmp ult i64 %start, %end
  ret i1 %overlap
}

define internal i1 @overlaps.any(ptr %array, ptr %others, i64 %count) {
entry:
  %data = call ptr @array.data(ptr %array)
  %room = call i64 @room.of(ptr %array)
  br label %test
test:
  %index = phi i64 [0, %entry], [%next, %each]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %each, label %done
each:
  %other = call ptr @nth.array(ptr %others, i64 %index)
  %other_data = call ptr @array.data(ptr %other)
  %other_room = call i64 @room.of(ptr %other)
  %overlap = call i1 @overlap(ptr %data, i64 %room, ptr %other_data, i64 %other_room)
  %next = add i64 %index, 1
  br i1 %overlap, label %done, label %test
done:
  ret i1 %more
}

define internal void @check.alignment(ptr %frame, ptr %name, ptr %data, i64 %alignment) {
  %address = ptrtoint ptr %data to i64
  %mask = sub i64 %alignment, 1
  %rest = and i64 %address, %mask
  %unaligned = icmp ne i64 %rest, 0
  call void @fail.unaligned(ptr %frame, i1 %unaligned, ptr %name, i64 %alignment)
  ret void
}

define internal void @check.place(ptr %frame, ptr %port, ptr %array) {
  %name = call ptr @port.name(ptr %port)
  %data = call ptr @array.data(ptr %array)
  %element_size = call i64 @port.element_size(ptr %port)
  call void @check.alignment(ptr %frame, ptr %name, ptr %data, i64 %element_size)
  %call = call ptr @frame.call(ptr %frame)
  %workspace = call ptr @call.workspace(ptr %call)
  %workspace_room = call i64 @room.of.workspace(ptr %call)
  %room = call i64 @room.of(ptr %array)
  %overlap = call i1 @overlap(ptr %data, i64 %room, ptr %workspace, i64 %workspace_room)
  call void @fail.overlap(ptr %frame, i1 %overlap, ptr %name, ptr @words.workspace)
  ret void
}

define internal void @check.input(ptr %frame, i64 %index) {
  %port = call ptr @nth.port(ptr @inputs, i64 %index)
  %array = call ptr @input(ptr %frame, i64 %index)
  %name = call ptr @port.name(ptr %port)
  %left_out = call i1 @is.left.out(ptr %port, ptr %array)
  %random_index = call i64 @RANDOM_INPUT()
  %is_random = icmp eq i64 %index, %random_index
  %would_repeat = and i1 %left_out, %is_random
  call void @fail.no_random(ptr %frame, i1 %would_repeat, ptr %name, ptr %name)
  br i1 %left_out, label %done, label %check
check:
  %bytes = call i64 @bytes.of(ptr %frame, ptr %port, ptr %array)
  %room = call i64 @room.of(ptr %array)
  %short = icmp ult i64 %room, %bytes
  %type = call ptr @port.type(ptr %port)
  call void @fail.short_input(ptr %frame, i1 %short, ptr %name, ptr %type, i64 %bytes, i64 %room)
  call void @check.place(ptr %frame, ptr %port, ptr %array)
  br label %done
done:
  ret void
}

define internal void @check.room(ptr %frame, ptr %port, ptr %array) {
  %needed = call i64 @array.needed(ptr %array)
  %room = call i64 @room.of(ptr %array)
  %small = icmp ult i64 %room, %needed
  %name = call ptr @port.name(ptr %port)
  %type = call ptr @port.type(ptr %port)
  call void @fail.small_output(ptr %frame, i1 %small, ptr %name, ptr %type, i64 %needed, i64 %room)
  ret void
}

define internal void @check.output(ptr %frame, i64 %index) {
  %port = call ptr @nth.port(ptr @outputs, i64 %index)
  %array = call ptr @output(ptr %frame, i64 %index)
  call void @check.place(ptr %frame, ptr %port, ptr %array)
  %inputs = call ptr @input(ptr %frame, i64 0)
  %outputs = call ptr @output(ptr %frame, i64 0)
  %input_count = call i64 @INPUT_COUNT()
  %meets_input = call i1 @overlaps.any(ptr %array, ptr %inputs, i64 %input_count)
  %meets_output = call i1 @overlaps.any(ptr %array, ptr %outputs, i64 %index)
  %overlap = or i1 %meets_input, %meets_output
  %name = call ptr @port.name(ptr %port)
  call void @fail.overlap(ptr %frame, i1 %overlap, ptr %name, ptr @words.another_array)
  call void @check.room(ptr %frame, ptr %port, ptr %array)
  ret void
}

define internal void @for.each(ptr %frame, ptr %function, i64 %count) alwaysinline {
entry:
  br label %test
test:
  %index = phi i64 [0, %entry], [%next, %each]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %each, label %done
each:
  call void %function(ptr %frame, i64 %index)
  %next = add i64 %index, 1
  br label %test
done:
  ret void
}

define internal void @bind.input(ptr %frame, i64 %index, i64 %buffer, i64 %first_value) {
  %port = call ptr @nth.port(ptr @inputs, i64 %index)
  %array = call ptr @input(ptr %frame, i64 %index)
  %left_out = call i1 @is.left.out(ptr %port, ptr %array)
  %given = call ptr @array.data(ptr %array)
  %stored = call ptr @in.weights(ptr %frame, i64 %first_value)
  %data = select i1 %left_out, ptr %stored, ptr %given
  call void @set.pointer(ptr %frame, i64 %buffer, ptr %data)
  ret void
}

define internal void @bind.output(ptr %frame, i64 %index, i64 %buffer) {
  %array = call ptr @output(ptr %frame, i64 %index)
  %data = call ptr @array.data(ptr %array)
  call void @set.pointer(ptr %frame, i64 %buffer, ptr %data)
  ret void
}

; Copies out an output whose size was found while running.
define internal void @deliver.output(ptr %frame, i64 %index, i64 %buffer) {
  %port = call ptr @nth.port(ptr @outputs, i64 %index)
  %array = call ptr @output(ptr %frame, i64 %index)
  call void @check.room(ptr %frame, ptr %port, ptr %array)
  %failed = call i1 @failed(ptr %frame)
  br i1 %failed, label %done, label %copy
copy:
  %to = call ptr @array.data(ptr %array)
  %from = call ptr @pointer(ptr %frame, i64 %buffer)
  %bytes = call i64 @array.needed(ptr %array)
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %bytes, i1 false)
  br label %done
done:
  ret void
}

; ---- The entry points

define internal void @check.arrays(ptr %frame, ptr %side, ptr %arrays, i32 %count32, i64 %expected) {
  %count = sext i32 %count32 to i64
  %differs = icmp ne i64 %count, %expected
  call void @fail.count(ptr %frame, i1 %differs, ptr %side, i64 %count, i64 %expected)
  %is_null = icmp eq ptr %arrays, null
  %any = icmp ne i64 %expected, 0
  %missing = and i1 %is_null, %any
  call void @fail.no_arrays(ptr %frame, i1 %missing, ptr %side)
  ret void
}

define internal void @plan.call(ptr %frame) {
  %call = call ptr @frame.call(ptr %frame)
  %inputs = call ptr @call.inputs(ptr %call)
  %inputs_given = call i32 @call.input_count(ptr %call)
  %input_count = call i64 @INPUT_COUNT()
  call void @check.arrays(ptr %frame, ptr @words.input, ptr %inputs, i32 %inputs_given, i64 %input_count)
  %outputs = call ptr @call.outputs(ptr %call)
  %outputs_given = call i32 @call.output_count(ptr %call)
  %output_count = call i64 @OUTPUT_COUNT()
  call void @check.arrays(ptr %frame, ptr @words.output, ptr %outputs, i32 %outputs_given, i64 %output_count)
  %threads32 = call i32 @call.threads(ptr %call)
  %threads = sext i32 %threads32 to i64
  %most = call i64 @MAX_THREADS()
  %out_of_range = icmp ugt i64 %threads, %most
  call void @fail.threads(ptr %frame, i1 %out_of_range, i64 %threads, i64 %most)
  %failed = call i1 @failed(ptr %frame)
  br i1 %failed, label %done, label %measure
measure:
  %used = call i64 @llvm.smax.i64(i64 %threads, i64 1)
  call void @frame.threads.set(ptr %frame, i64 %used)
  call void @measure(ptr %frame)
  call void @need.workspace(ptr %frame)
  br label %done
done:
  ret void
}

; In a virtual machine, asking the processor takes longer than a small model does. Every thread gets the same
; answer, so a yes is remembered. That byte is all that an object ever writes of its own.
@processor.is.checked = private global i8 0

define internal void @check.processor(ptr %frame) {
  %checked = load atomic i8, ptr @processor.is.checked monotonic, align 1
  %known = icmp ne i8 %checked, 0
  br i1 %known, label %done, label %ask
ask:
  %suffices = call i1 @processor.suffices()
  %lacking = xor i1 %suffices, true
  call void @fail.processor(ptr %frame, i1 %lacking, ptr @words.target)
  %answer = zext i1 %suffices to i8
  store atomic i8 %answer, ptr @processor.is.checked monotonic, align 1
  br label %done
done:
  ret void
}

define internal void @run.call(ptr %frame) {
  call void @check.processor(ptr %frame)
  call void @check.weights.header(ptr %frame)
  call void @plan.call(ptr %frame)
  %unplanned = call i1 @failed(ptr %frame)
  br i1 %unplanned, label %done, label %check
check:
  %input_count = call i64 @INPUT_COUNT()
  %output_count = call i64 @OUTPUT_COUNT()
  call void @for.each(ptr %frame, ptr @check.input, i64 %input_count)
  call void @for.each(ptr %frame, ptr @check.output, i64 %output_count)
  call void @divide.workspace(ptr %frame)
  %refused = call i1 @failed(ptr %frame)
  br i1 %refused, label %done, label %run
run:
  %planned = call ptr @frame.planned(ptr %frame)
  %scratch = call ptr @frame.scratch(ptr %frame)
  call i64 @lay_out.planned(ptr %frame, ptr %planned)
  call i64 @lay_out.scratch(ptr %frame, ptr %scratch)
  call void @bind(ptr %frame)
  call void @steps(ptr %frame)
  call void @deliver(ptr %frame)
  br label %done
done:
  ret void
}

define internal void @verify.call(ptr %frame) {
  call void @check.processor(ptr %frame)
  call void @check.weights.header(ptr %frame)
  call void @check.weights.digest(ptr %frame)
  ret void
}

; A struct that is too small has no room for a message.
define internal i32 @with.frame(ptr %call, ptr %action) {
  %frame = alloca %Frame, align 8
  %sizes = alloca %Sizes, align 8
  %is_null = icmp eq ptr %call, null
  br i1 %is_null, label %refuse, label %look
look:
  %given = call i64 @call.struct_size(ptr %call)
  %known = call i64 @CALL_BYTES()
  %small = icmp ult i64 %given, %known
  br i1 %small, label %refuse, label %act
refuse:
  ret i32 1 ; TJ_AOT_ERROR_ARGUMENT
act:
  store %Frame zeroinitializer, ptr %frame
  call void @llvm.memset.p0.i64(ptr %sizes, i8 0, i64 ptrtoint (ptr getelementptr (%Sizes, ptr null, i64 1) to i64), i1 false)
  call void @frame.call.set(ptr %frame, ptr %call)
  call void @frame.sizes.set(ptr %frame, ptr %sizes)
  %message = call ptr @call.message.at(ptr %call)
  store i8 0, ptr %message
  call void %action(ptr %frame)
  %status = call i64 @frame.status(ptr %frame)
  %result = trunc i64 %status to i32
  ret i32 %result
}

define private i32 @verify(ptr %call) {
  %status = call i32 @with.frame(ptr %call, ptr @verify.call)
  ret i32 %status
}

define private i32 @plan(ptr %call) {
  %status = call i32 @with.frame(ptr %call, ptr @plan.call)
  ret i32 %status
}

define private i32 @run(ptr %call) {
  %status = call i32 @with.frame(ptr %call, ptr @run.call)
  ret i32 %status
}
