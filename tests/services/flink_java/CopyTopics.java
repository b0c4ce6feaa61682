import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.configuration.GlobalConfiguration;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** A DataStream job. Arguments: configuration folder, job name, broker, then operator and topic
 * for the source and for the sink. Prints the job's id. */
public class CopyTopics {
    public static void main(String[] args) throws Exception {
        var env = new StreamExecutionEnvironment(GlobalConfiguration.loadConfiguration(args[0]));
        KafkaSource<String> source = KafkaSource.<String>builder()
                .setBootstrapServers(args[2])
                .setTopics(args[4].split(","))
                .setValueOnlyDeserializer(new SimpleStringSchema())
                .build();
        KafkaSink<String> sink = KafkaSink.<String>builder()
                .setBootstrapServers(args[2])
                .setRecordSerializer(KafkaRecordSerializationSchema.<String>builder()
                        .setTopic(args[6])
                        .setValueSerializationSchema(new SimpleStringSchema())
                        .build())
                .build();
        env.fromSource(source, WatermarkStrategy.noWatermarks(), args[3]).sinkTo(sink).name(args[5]);
        System.out.println(env.executeAsync(args[1]).getJobID());
        System.exit(0);
    }
}
