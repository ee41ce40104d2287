# Stands in for Vitis HLS or Vivado HLS: checks the commands, their order and their files, and logs them.
# Usage: tclsh hls.tcl vitis|vivado script
# STAND_IN_LOG names the log. STAND_IN_FAULT may be hang, error, undefined, mismatch, or quick, which skips the C.
lassign $argv flavour script
set sources {}
set testbench {}
set seen {}
proc note {name needs} {
    foreach need $needs { if {$need ni $::seen} { error "ERROR: $name before $need" } }
    lappend ::seen $name
    set log [open [expr {[info exists ::env(STAND_IN_LOG)] ? $::env(STAND_IN_LOG) : "calls.log"}] a]
    puts $log $name
    close $log
}
proc save {path text} {
    file mkdir [file dirname $path]
    set file [open $path w]
    puts $file $text
    close $file
}
proc content {path} { set file [open $path]; set text [read $file]; close $file; return $text }
proc fault {name} { expr {[info exists ::env(STAND_IN_FAULT)] && $::env(STAND_IN_FAULT) eq $name} }
proc open_project {args} {
    note open_project {}
    set ::project [lindex $args end]
    if {"-reset" in $args} { file delete -force $::project }
}
proc set_top {name} { note set_top open_project; set ::top $name }
proc add_files {args} {
    note add_files open_project
    set is_test [expr {[lindex $args 0] eq "-tb"}]
    set name [lindex $args $is_test]
    if {![file exists $name]} { error "ERROR: no file $name" }
    if {[file isfile $name]} { lappend [expr {$is_test ? "::testbench" : "::sources"}] $name }
}
proc open_solution {args} {
    note open_solution {set_top add_files}
    if {("-flow_target" in $args) != ($::flavour eq "vitis")} { error "ERROR: wrong options for $::flavour: $args" }
    set ::solution $::project/[lindex [lsearch -all -inline -not $args -*] 0]
}
if {$flavour eq "vitis"} {
    proc set_directive_aggregate {args} {}
} else {
    proc set_directive_data_pack {top port} { note set_directive_data_pack open_solution }
}
proc set_part {name} { note set_part open_solution; set ::part $name }
proc create_clock {_ period args} { note create_clock open_solution; set ::period $period }
proc config_compile {args} { note config_compile open_solution }
proc config_interface {args} { note config_interface open_solution }
proc simulate {} {
    exec cc -std=c99 -O1 {*}$::sources {*}$::testbench -o simulation
    exec ./simulation 2>@1
}
proc csim_design {args} { note csim_design set_part; simulate }
proc csynth_design {} {
    note csynth_design {set_part create_clock}
    if {[fault hang]} { exec sleep 600 }
    if {[fault error]} { error "ERROR: \[HLS 200-70\] Synthesizability check failed." }
    if {![string match "*void ${::top}(*" [content engine.c]]} { error "ERROR: no function $::top" }
    regexp {steps: for[^\n]*\n[^\n]*\n#pragma HLS loop_tripcount min=(\d+)} [content engine.c] _ steps
    set cycles [expr {[info exists steps] && ![fault undefined] ? 1000 * $steps : "undef"}]
    set latency [join [lmap case {Best Average Worst} {string cat <$case-caseLatency> $cycles </$case-caseLatency>}]]
    save $::solution/syn/report/csynth.xml "<profile><ReportVersion><Version>2099.1</Version></ReportVersion>
        <UserAssignments><Part>$::part</Part><TopModelName>$::top</TopModelName>
        <TargetClockPeriod>$::period</TargetClockPeriod></UserAssignments><PerformanceEstimates>
        <SummaryOfOverallLatency>$latency</SummaryOfOverallLatency><SummaryOfLoopLatency><matrix_pixels>
        <TripCount>undef</TripCount><PipelineII>2</PipelineII><PipelineDepth>21</PipelineDepth></matrix_pixels>
        </SummaryOfLoopLatency></PerformanceEstimates></profile>"
}
proc require_synthesis {} {
    if {![file exists $::solution/syn/report/csynth.xml]} { error "ERROR: not synthesised" }
}
proc cosim_design {args} {
    note cosim_design set_part
    require_synthesis
    if {![fault quick]} { simulate }
    set cycles [expr {500 + [file size data/expected.bin]}]
    set cells [expr {[fault mismatch] ? "Fail|NA|NA|NA" : "Pass|$cycles|$cycles|$cycles"}]
    save $::solution/sim/report/${::top}_cosim.rpt "|VHDL|NA|NA|NA|NA|\n|Verilog|$cells|"
}
proc export_design {args} {
    note export_design set_part
    require_synthesis
    save $::solution/impl/ip/component.xml $::top
}
source $script
