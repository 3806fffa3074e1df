<proc name="scaled">
  <inline name="measure">
    <script><code>reading = float(open("reading").read())</code></script>
    <outport name="reading" type="double"/>
  </inline>
  <inline name="finish">
    <function name="cube">
      <code>def cube(x):</code>
      <code>    return x**3</code>
    </function>
    <inport name="x" type="double"/>
    <outport name="y" type="double"/>
  </inline>
  <datalink>
    <fromnode>measure</fromnode> <fromport>reading</fromport>
    <tonode>finish</tonode> <toport>x</toport>
  </datalink>
</proc>
